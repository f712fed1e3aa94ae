"""Runs the examples in the README and the docs, against a real Redis and the stand-in model.

A page's `python` blocks run as one script, then its `sh` blocks as another. Commands that never end
or need a terminal are in `console` blocks, and other tests cover them.
"""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from memstore._local import cli_binary
from support.chat_completions import ChatCompletions, completion, function_call

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return "\n".join(re.findall(rf"^```{language}\n(.*?)^```$", page.read_text(), re.MULTILINE | re.DOTALL))


@pytest.fixture
def local_server_stopped():
    yield
    subprocess.run([sys.executable, "-m", "memstore", "down"], check=True, capture_output=True)


@pytest.fixture
def other_model():
    with ChatCompletions() as api:
        api.script = [
            completion("In Leeds."),
            completion(None, function_call("c1", "find_order", number=5522)),
        ]
        yield {"OPENAI_BASE_URL": api.url, "OPENAI_API_KEY": "stand-in"}


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "(?:python|sh)")], ids=lambda page: page.name)
def test_examples_run(page, url, model, other_model, local_server_stopped):
    commands = f"""
        memstore() {{ {shlex.quote(sys.executable)} -m memstore "$@"; }}
        redis-cli() {{ {shlex.quote(str(cli_binary()))} -e -u "$MEMSTORE_REDIS_URL" "$@"; }}
    """
    for command in (
        [sys.executable, "-c", blocks(page, "python")],
        ["bash", "-euo", "pipefail", "-c", commands + blocks(page, "sh")],
    ):
        env = os.environ | model.env | other_model | {"MEMSTORE_REDIS_URL": url}
        ran = subprocess.run(command, env=env, capture_output=True, text=True, stdin=subprocess.DEVNULL)
        assert ran.returncode == 0, ran.stdout + ran.stderr
    assert model.refusals == []


def prose(page):
    return re.sub(r"^```.*?^```$", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)


def anchors(page):
    """Those that GitHub makes from the page's headings."""
    headings = re.findall(r"^#+ (.+)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def leads_somewhere(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors(target))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!https?:)([^)]+)\)", prose(page))
    assert [link for link in links if not leads_somewhere(page, link)] == []


def test_a_link_to_a_missing_heading_is_caught(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("## RQ's own `workers`\n\n```sh\n# A comment\n```\n")
    assert leads_somewhere(page, "#rqs-own-workers") and leads_somewhere(page, "page.md#rqs-own-workers")
    assert not leads_somewhere(page, "#a-comment") and not leads_somewhere(page, "other.md")


def test_the_readme_lists_every_page():
    index = (ROOT / "README.md").read_text().partition("## The manual")[2]
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in index] == []

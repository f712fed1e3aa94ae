"""`make live`, aimed at the stand-in."""

import io
import re
import runpy
from pathlib import Path
from types import SimpleNamespace

import pytest

from memstore.testing import Reply, StandIn

ROOT = Path(__file__).parents[1]
live = SimpleNamespace(**runpy.run_path(str(ROOT / "scripts" / "live.py")))


@pytest.fixture
def api(isolated, monkeypatch):
    with StandIn(live.rehearsed_reply, system_messages=True) as api:
        for name, value in api.env.items():
            monkeypatch.setenv(name, value)
        yield api


def test_every_check_passes_with_the_stated_number_of_requests(api, capsys):
    status = live.main(["--yes"])
    shown = capsys.readouterr().out
    assert (status, api.refusals) == (0, []), shown
    assert shown.startswith(f"This sends {len(api.requests)} requests")
    assert re.findall(r"^ok +(\w+)", shown, re.M) == list(live.CHECKS)
    assert api.env["ANTHROPIC_API_KEY"] not in shown


@pytest.mark.parametrize(
    ("answer", "status", "sent"), [("y\n", 0, 1), ("n\n", 2, 0), ("\n", 2, 0), ("", 2, 0)]
)
def test_it_states_the_cost_and_spends_only_after_a_yes(api, capsys, monkeypatch, answer, status, sent):
    monkeypatch.setattr("sys.stdin", io.StringIO(answer))
    assert live.main(["sound_pdf"]) == status
    assert re.search(r"less than \$0\.\d\d\.\nSend them to 127\.0\.0\.1\? ", capsys.readouterr().out)
    assert len(api.requests) == sent


def test_a_refusal_fails_its_check_and_the_rest_go_on(api, capsys):
    api.refuse_blocks(lambda block: block["type"] == "document", "No documents today.")
    assert live.main(["--yes", "sound_pdf", "long_tool_name"]) == 1
    assert re.search(r"FAILED sound_pdf: .*No documents today.*\nok +long_tool_name", capsys.readouterr().out)


@pytest.mark.parametrize(
    ("name", "reply"),
    [
        ("caching", Reply(usage={"input_tokens": 5000})),
        ("summary", Reply("No.", stop_reason="refusal")),
        ("compaction_on_demand", Reply("Half a", stop_reason="max_tokens")),
    ],
)
def test_an_accepted_request_can_still_fail_its_check(api, capsys, name, reply):
    api.script(*[reply] * 50)
    assert live.main(["--yes", name]) == 1
    assert f"FAILED {name}" in capsys.readouterr().out


def test_a_bad_key_ends_the_run(api, capsys):
    api.script(Reply(status=401))
    assert live.main(["--yes", "sound_pdf", "long_tool_name"]) == 2
    assert len(api.requests) == 1
    assert "401" in capsys.readouterr().err


def test_without_a_key_it_only_states_the_cost(api, capsys, monkeypatch):
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    assert live.main(["--yes", "sound_pdf"]) == 2
    shown = capsys.readouterr()
    assert "should cost" in shown.out and "set ANTHROPIC_API_KEY" in shown.err
    assert api.requests == []


@pytest.mark.parametrize(
    ("arguments", "fix"), [(["nonsense"], "--help"), (["--model", "m"], "give --prices")]
)
def test_misuse_is_named(api, capsys, arguments, fix):
    with pytest.raises(SystemExit):
        live.main(arguments)
    assert fix in capsys.readouterr().err


def test_ci_does_not_run_it():
    assert not re.search(r"\blive\b", (ROOT / ".ci" / "run").read_text())

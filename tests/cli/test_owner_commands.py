"""`memstore owner`, and what the other commands know of owners."""

import json
import re
import zipfile
from pathlib import Path

import pytest

from support.commands import OnTerminal, cli_fixture, everything_stored  # noqa: F401
from support.messages import assistant, chat

NAME = "acme/{ada}\x1b[2J\n\u202e"
CONTROLS = set("\x1b\u202e")


def reply(model):
    usage = {"input_tokens": 1000, "output_tokens": 20, "cache_read_input_tokens": 300}
    return assistant("Hello.") | {"model": model, "usage": usage | {"cache_creation_input_tokens": 4}}


@pytest.fixture
def ada(sync_store):
    owner = sync_store.owner(NAME)
    for number in range(5):
        owner.session(f"a{number}").append(f"Question {number}\x1b?", reply(f"model-{number % 2}"))
    sync_store.owner("bob").session("b").append("Bob's question?", reply("model-0"))
    return owner


def test_sessions_come_a_page_at_a_time(cli, ada):
    pages, more = [], [[]]
    while more:
        ran = cli("owner", "sessions", NAME, "-n", 2, *more[0])
        pages.append([line.split()[0] for line in ran.out.splitlines()[1:]])
        more = [[option.strip("'")] for option in re.findall("`(.*)`", ran.err)]
    assert pages == [["a4", "a3"], ["a2", "a1"], ["a0"]]
    lines = cli("owner", "sessions", NAME, "--all", "--json").lines
    assert [(line["id"], line["title"]) for line in lines] == [
        (info.id, info.title) for info in ada.sessions()
    ]
    assert "no sessions" in cli("owner", "sessions", "nobody").err
    cli("owner", "sessions", NAME, "--before", "yesterday").refused(2, "cursor")


def test_a_search_covers_one_owner_s_sessions(cli, ada):
    hits = cli("owner", "search", NAME, "question", "--json").lines
    assert {hit["session_id"] for hit in hits if hit["matches"]} == {f"a{number}" for number in range(5)}
    assert cli("owner", "search", NAME, "question", "3").out.startswith("a3 #0")
    assert "Question 3" in cli("context", "a0", "--recall", "question 3", "--from-owner").out


def test_usage_is_shown_by_model(cli, ada):
    assert [(line["model"], line["requests"]) for line in cli("owner", "usage", NAME, "--json").lines] == [
        ("model-0", 3),
        ("model-1", 2),
    ]
    assert cli("owner", "usage", NAME).out.splitlines()[-1].split() == [
        "total",
        "5",
        "5,000",
        "100",
        "1,500",
        "20",
    ]
    assert "model-1: 1 request, 1,000 tokens in, 20 out, 300 read" in cli("status", "a1").out
    status = cli("status", "a1", "--json").json
    assert (status["owner"], status["usage"]["model-1"]["cache_write_tokens"]) == (NAME, 4)


def test_pins_and_memory_files(cli, ada):
    assert cli("owner", "pin", NAME, "name", "She is called Ada.").code == 0
    assert cli("owner", "pins", NAME, "--json").json == {"name": "name", "text": ada.pins()["name"]}
    assert "She is called Ada." in cli("context", "a0").out
    assert cli("owner", "unpin", NAME, "name", "--json").json["removed"] and ada.pins() == {}

    ada.memory_tool().call({"command": "create", "path": "/memories/a.md", "file_text": "No wool.\n"})
    assert cli("owner", "memories", NAME, "--json").json == {"path": "/memories/a.md", "text": "No wool.\n"}
    assert cli("owner", "memories", NAME, "/memories/a.md").out == "No wool.\n"
    cli("owner", "memories", "bob", "/memories/a.md").refused(2, "no memory file")


def test_a_session_is_adopted_or_imported_once(cli, ada, sync_store, db):
    sync_store.session("free").append("Hi.")
    assert cli("owner", "adopt", NAME, "free").code == 0
    Path("talk.json").write_text(json.dumps(chat(2)))
    first, again = (cli("import", "talk.json", "--owner", NAME, "--json").json for _ in range(2))
    assert (first["new"], again["new"]) == (True, False)
    assert {"free", first["id"]} < {info.id for info in ada.sessions()}

    before = everything_stored(db)
    cli("owner", "adopt", NAME, "b").refused(1, "belongs to 'bob'")
    cli("owner", "adopt", NAME, "nowhere").refused(3, "no session")
    cli("import", "talk.json", "--owner", "bob").refused(1, "--session")
    cli("import", "talk.json", "--owner", "", "--session", "other").refused(2, "name")
    assert everything_stored(db) == before


def test_export_and_erasure_reach_one_owner(cli, ada, sync_store):
    assert cli("owner", "export", NAME, "-o", "ada.zip", "--json").json["sessions"] == 5
    with zipfile.ZipFile("ada.zip") as archive:
        text = b"".join(map(archive.read, archive.namelist()))
    assert b"Question 4" in text and b"Bob" not in text
    cli("owner", "export", NAME, "-o", "nowhere/ada.zip").refused(2, "No such file")

    cli("owner", "delete", NAME).refused(2, "5 sessions")
    with OnTerminal("owner", "delete", NAME) as terminal:
        terminal.expect("[y/N]")
        assert len(list(ada.sessions())) == 5
        terminal.type("y\n")
        assert terminal.finish() == 0
    assert not set(terminal.screen) & CONTROLS
    assert [session.id for session in sync_store.sessions()] == ["b"]


def test_a_name_cannot_drive_the_terminal(cli, ada):
    for command in (
        ["status", "a0"],
        ["owner", "sessions", NAME],
        ["owner", "memories", NAME],
        ["owner", "adopt", NAME, "a0"],
    ):
        ran = cli(*command)
        assert ran.code == 0 and not set(ran.out + ran.err) & CONTROLS, command


def test_doctor_finds_a_session_that_its_owners_list_lacks(cli, ada, db):
    def findings():
        return [line for line in cli("doctor", "--json").lines if line["session"]]

    ada.pin("name", "Ada")
    ada.session("a0").update(title="Crates")
    assert findings() == []
    (key,) = db.scan_iter("memstore:owner:*acme*:sessions")
    db.zrem(key, "a2")
    (finding,) = findings()
    assert (finding["check"], finding["session"]) == ("owner-list", "a2")
    assert "`memstore repair a2`" in finding["fix"] and cli("repair", "a2", "--yes").code == 0
    assert findings() == [] and "a2" in {info.id for info in ada.sessions()}

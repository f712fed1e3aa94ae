"""What format 1 stored opens whole. The files in `format-1` are never recorded again."""

import asyncio
import base64
import io
import json
import re
from pathlib import Path

import pytest

from compatibility.record import CLAUDE_ENTRIES, CLAUDE_KEY, OPENAI_ITEMS, POLICY, TEAM, TOOLS
from memstore import AsyncMemStore, Conflict
from memstore._admin.check_session import check_session
from memstore._redis.state import FORMAT
from memstore.integrations.claude_agent_sdk import SessionStore
from memstore.integrations.openai_agents import Session as OpenAISession
from memstore_workers import Worker
from support.messages import assert_tiled, chat, dump, stored, user

pytestmark = pytest.mark.standalone("the dump holds the queue too")
HERE = Path(__file__).parent


def commands(folder):
    return [
        json.loads(line) for line in (HERE / folder / "dump.jsonl").read_text(encoding="utf-8").splitlines()
    ]


@pytest.fixture
def restored(db):
    for command in commands("format-1"):
        db.execute_command(*(base64.b64decode(p["base64"]) if isinstance(p, dict) else p for p in command))


def test_the_current_format_has_a_dump_with_every_kind_of_key():
    table = (
        (HERE.parents[1] / "docs" / "keys.md")
        .read_text()
        .partition("## One session's")[2]
        .partition("\n## ")[0]
    )
    cells = re.findall(r"^\| (`.*?) \| \w", table, re.MULTILINE)
    documented = {name for cell in cells for name in re.findall(r"`([a-z]+)", cell)}
    keys = {command[2 if command[0] == "XGROUP" else 1] for command in commands(f"format-{FORMAT}")}
    assert {key.partition("}:")[2].partition(":")[0] for key in keys if "}:" in key} == documented - {"whole"}
    assert {"memstore:sessions", "memstore:due", "rq:queue:memstore"} <= keys


def assert_is_the_team_session(session):
    entries = list(session.history(retracted=True))
    assert [entry.message for entry in entries[:15]] == [
        user("Где заказ PX-4471?"),
        *chat(6),
        user("[redacted]"),
        user("Never mind."),
    ]
    assert ([e.seq for e in entries if e.redacted], [e.seq for e in entries if e.retracted]) == ([13], [14])
    assert (entries[15].mail["sender"], entries[15].message) == ("critic", user('{"verdict":"redo"}'))
    assert [e.reply and e.reply["stop_reason"] for e in entries[16:]] == [None, "tool_use", None, "end_turn"]
    assert len({entry.turn for entry in entries[16:]} - {None}) == 1
    assert [(s.start, s.end, s.text) for s in session.summaries()] == [(0, 11, "They asked about crates.")]
    assert "PX-4471" in session.summaries()[0].identifiers
    assert session.status().policy == POLICY
    assert session.search("заказ")[0].seq == 0

    context = session.context(tools=TOOLS)
    for text in ("Answer in Russian.", "Be brief.", "They asked about crates.", "redo", "In Oslo", "Нашёл."):
        assert text in dump(context)
    assert "Never mind." not in dump(context)
    assert dump(context).count('"type": "thinking"') == 2, "the fingerprints still match"
    assert session.append("Next") == 20


def test_the_log_its_checkpoints_and_its_notes(restored, store):
    assert_is_the_team_session(store.resume(TEAM, agent="planner"))


def test_the_export(store):
    session = store.import_session(HERE / "format-1" / "export.jsonl")
    again = io.StringIO()
    session.export(again)
    assert (
        again.getvalue().splitlines()[1:] == (HERE / "format-1" / "export.jsonl").read_text().splitlines()[1:]
    )
    assert_is_the_team_session(store.resume(TEAM, agent="planner"))


def test_every_session_is_listed_and_sound(restored, sync_store):
    sessions = list(sync_store.sessions())
    assert (len(sessions), sessions[0].id, sessions[-1].id) == (4, "busy", TEAM)
    findings = [f for session in sessions for f in sync_store._driver.run(check_session(session._handle))]
    # The turn in the dump has been held since it was recorded.
    assert [finding.check for finding in findings] == ["hung-turn", "dead-letters"]


def test_keys_still_make_repeats_harmless(restored, store):
    planner, critic = (store.resume(TEAM, agent=name) for name in ("planner", "critic"))
    assert planner.append("Где заказ PX-4471?", key="opening") == 0
    with pytest.raises(Conflict):
        planner.append("Other", key="opening")
    with planner.turn("Look it up.", key="request-1") as turn:
        assert turn.reply["content"][-1]["text"] == "Нашёл."
    critic.mailbox.send("planner", {"verdict": "redo"}, key="review")
    assert (planner.mailbox.receive(), planner.status().messages) == ([], 20)


def test_mail(restored, store):
    mailbox = store.resume(TEAM, agent="critic").mailbox
    assert [(mail.body, mail.tries) for mail in mailbox.receive()] == [("Held", 2), ("Waiting", 1)]
    assert [(mail.to, mail.body) for mail in mailbox.dead_letters()] == [("critic", "Never read")]
    assert mailbox.agents() == ["critic", "planner"]


def test_leases_are_respected_and_the_queued_job_runs(restored, sync_store, db, url):
    busy = sync_store.resume("busy")
    status = busy.status()
    assert (status.lock_holder, status.origin, status.turn_holder.partition(":")[0]) == (
        "host:1",
        "subagent",
        "host",
    )
    assert busy.compact("extractive").outcome == "busy"

    db.delete("memstore:{busy}:lock", "memstore:{busy}:turn")
    db.zadd("memstore:due", {"busy": 1e10})  # So that only the queued job can do it.
    Worker(url, summarizer="extractive", concurrency=1).run(burst=True)
    assert busy.summaries() and stored(busy) == chat(20)
    assert_tiled(busy.summaries())


def test_frameworks_get_their_items_back(restored, url):
    async def read():
        async with AsyncMemStore(url) as store:
            mirror = SessionStore(store)
            await mirror.append(CLAUDE_KEY, CLAUDE_ENTRIES)
            listed = [summary["session_id"] for summary in await mirror.list_session_summaries("shop")]
            return (
                await OpenAISession(store.session("openai")).get_items(),
                await mirror.load(CLAUDE_KEY),
                listed,
            )

    assert asyncio.run(read()) == (OPENAI_ITEMS, CLAUDE_ENTRIES, ["one"])

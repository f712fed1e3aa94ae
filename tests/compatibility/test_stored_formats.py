"""What each format stored opens whole. The files in `format-1` and `format-2` are never recorded again."""

import asyncio
import base64
import gzip
import io
import json
import re
import shutil
from pathlib import Path

import pytest

from compatibility.record import CLAUDE_ENTRIES, CLAUDE_KEY, OPENAI_ITEMS, POLICY, TEAM, TOOLS
from compatibility.record_2 import shown
from memstore import AsyncMemStore, Conflict, MemStore
from memstore._admin.check_session import check_session
from memstore._internal import StoreAdmin
from memstore._redis.state import FEATURES
from memstore.integrations.claude_agent_sdk import SessionStore
from memstore.integrations.openai_agents import Session as OpenAISession
from memstore_workers import Worker
from support.everything import read_everything
from support.messages import assert_tiled, chat, dump, stored, user
from support.storage import KEY, raw

pytestmark = pytest.mark.standalone("the dump holds the queue too")
HERE = Path(__file__).parent


def commands(folder):
    (path,) = (HERE / folder).glob("dump.jsonl*")
    data = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    return [json.loads(line) for line in data.splitlines()]


def restore(db, folder):
    for command in commands(folder):
        db.execute_command(*(base64.b64decode(p["base64"]) if isinstance(p, dict) else p for p in command))


@pytest.fixture
def restored(db):
    restore(db, "format-1")


def test_the_dumps_have_every_kind_of_key_and_every_feature():
    table = (
        (HERE.parents[1] / "docs" / "keys.md")
        .read_text()
        .partition("## One session's")[2]
        .partition("\n## ")[0]
    )
    cells = re.findall(r"^\| (`.*?) \| \w", table, re.MULTILINE)
    documented = {name for cell in cells for name in re.findall(r"`([a-z]+)", cell)}
    both = commands("format-1") + commands("format-2")
    keys = {command[2 if command[0] == "XGROUP" else 1] for command in both}
    kinds = {key.partition("}:")[2].partition(":")[0] for key in keys if key.startswith("memstore:{")}
    assert kinds == documented - {"whole"}
    used = (command[command.index("features") + 1].split() for command in both if "features" in command)
    assert set().union(*used) == set(FEATURES)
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


def test_format_1_can_be_archived_and_sealed(restored, url, db, tmp_path):
    with MemStore(url, encryption_keys=[KEY], archive_url=(tmp_path / "archive").as_uri()) as store:
        assert {done.outcome for done in StoreAdmin(store).rekey()} == {"sealed"}
        assert store.resume(TEAM).archive() == 20
        assert [key for key, value in raw(db).items() if b"crates" in value or b"Waiting" in value] == []
        assert_is_the_team_session(store.resume(TEAM, agent="planner"))
        test_mail(restored, store)
        assert store.resume(TEAM).append("Где заказ PX-4471?", key="opening") == 0


def test_format_2_with_every_feature(url, db, tmp_path):
    restore(db, "format-2")
    archive = shutil.copytree(HERE / "format-2" / "archive", tmp_path / "archive")
    settings = {"encryption_keys": [KEY], "archive_url": archive.as_uri()}
    assert shown(read_everything(url, **settings)) == json.loads(
        (HERE / "format-2" / "found.json").read_text()
    )
    with MemStore(url, **settings) as store:
        assert stored(store.session("large")) == chat(1001, filler=0)
        assert store.session("died").append("Still there?") == 2
        findings = [
            f for session in store.sessions() for f in store._driver.run(check_session(session._handle))
        ]
        assert [finding for finding in findings if finding.level == "problem"] == []

import io
import json
import re
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

import pytest

from memstore import (
    Conflict,
    IncompatibleData,
    InvalidArgument,
    InvalidMessage,
    Policy,
    SessionNotFound,
    Unavailable,
)
from memstore._redis.rows import Codec
from memstore.testing import check_request
from support.messages import FILLER, assert_tiled, assistant, call, chat, result, stored, thinking, user
from support.transcripts import as_file, event, exported, jsonl, parsed

POLICY = Policy(context_tokens=4000, keep_recent=2, max_summary_tokens=300, ttl=3600)


def summarise(request):
    return f"Summary up to {request.entries[-1].seq}."


@pytest.fixture
def rich(sync_store, model):
    """A session with one of everything."""
    lead = sync_store.session("rich", agent="lead", policy=POLICY, origin="subagent")
    critic = sync_store.session("rich", agent="critic")
    lead.pin("goal", "Отгрузить ящики")
    lead.append({"role": "system", "content": "Be brief."}, *chat(8))
    lead.redact(3)
    lead.rewind(15)
    for start in (10, 20):
        critic.append(*chat(5, start))
        assert lead.compact(summarise)
    lead.append(*chat(30, 30))
    lead.redact(60)
    critic.mailbox.send("lead", {"verdict": "fine"})
    lead.mailbox.deliver()
    lead.remind("Weigh twice.")
    with lead.turn("A mistake") as turn:
        turn.rollback()
    with lead.turn("Think.") as turn:
        turn.append(model.client().messages.create(model="m", max_tokens=99, **turn.context()))
    context = lead.context(system="Count crates.")
    usage = {"usage": {"input_tokens": context.tokens * 11 // 10}}
    lead.append(assistant(thinking(), call("t1")) | usage, user(result("t1")), context=context)
    return lead


def without_ids(db, session_id):
    rows = db.lrange(f"memstore:{{{session_id}}}:messages", 0, -1)
    assert all(
        re.match(
            r'{"seq":\d+,"at":[\d.]+,"total":\d+,("prompt":\d+,)?"id":"[^"]+",("mails":"[^"]+",)?"agent":', r
        )
        for r in rows
    )
    return [json.loads(row) | {"id": None, "mails": None} for row in rows]


def test_a_full_export_restores_the_session_whole(store, sync_store, rich, db):
    content = exported(store.session("rich"))
    copy = store.import_session(as_file(content), "copy")

    entries = list(rich.history(retracted=True))
    assert all(
        any(getattr(e, f) for e in entries) for f in ("mail", "reply", "turn", "retracted", "redacted")
    )
    assert list(copy.history(retracted=True)) == entries
    assert without_ids(db, "copy") == without_ids(db, "rich")
    assert len(
        {Codec().row_head(row.encode()) for row in db.lrange("memstore:{copy}:messages", 0, -1)}
    ) == len(entries)
    assert copy.summaries() == rich.summaries() and len(copy.summaries()) == 2
    fields = ["count", "last", "prompt", "tokens", "retracted", "retracted_tokens", "scale", "overhead"]
    fields += ["folded", "folded_tokens", "summary_tokens"]
    state = db.hmget("memstore:{rich}:state", fields)
    assert db.hmget("memstore:{copy}:state", fields) == state and all(state)
    assert (copy.status().policy, copy.status().origin) == (POLICY, "subagent")
    assert all(db.ttl(key) > 0 for key in db.keys("memstore:{copy}:*"))
    for agent in ("lead", "critic", None):
        ours, theirs = (
            sync_store.session(id, agent=agent).context(system="Count crates.") for id in ("copy", "rich")
        )
        assert dict(ours) == dict(theirs)
        assert ours.omitted == theirs.omitted > 0


def test_export_import_export_gives_the_same_bytes(store, rich, tmp_path):
    count = store.session("rich").export("backup.jsonl")
    content = (tmp_path / "backup.jsonl").read_bytes()
    assert count == rich.status().messages
    assert "Отгрузить".encode() in content and b'"fingerprint"' in content
    rich.delete()
    restored = store.import_session(tmp_path / "backup.jsonl")
    assert (restored.id, exported(restored)) == ("rich", content)


def test_a_restored_session_goes_on_working(sync_store, rich):
    copy = sync_store.import_session(as_file(exported(rich)), "copy")
    for session in (copy, sync_store.session("rich")):
        session.redact(70)
        session.rewind(25)
        session.append(*chat(9, 100))
        assert session.compact(summarise)
        assert_tiled(session.summaries())
    assert dict(copy.context()) == dict(sync_store.session("rich").context())
    assert copy.status().tokens == rich.status().tokens


def test_losing_doubling_or_swapping_any_line_of_an_export_is_noticed(sync_store, db):
    session = sync_store.session("s", policy=POLICY)
    for start in (0, 10):
        session.append(*chat(3, start, filler=6))
        assert session.compact(summarise)
    lines = exported(session).splitlines(keepends=True)
    session.delete()
    for n in range(len(lines)):
        damaged = [lines[:n] + lines[n + 1 :], lines[: n + 1] + lines[n:]]
        damaged += [lines[:n], [*lines[: n - 1], lines[n], lines[n - 1], *lines[n + 1 :]]] if n else []
        for variant in damaged:
            with pytest.raises(InvalidMessage):
                sync_store.import_session(as_file(b"".join(variant)))
    with pytest.warns(UserWarning), pytest.raises(InvalidMessage, match="export is cut short"):
        sync_store.import_session(as_file(b"".join(lines)[:-5]))
    assert db.keys() == []


@pytest.mark.parametrize(
    ("number", "change"),
    [
        (1, {"policy": {"context_tokens": -1}}),
        (1, {"pins": {"a": " "}}),
        (1, {"scale": 0}),
        (1, {"version": "one"}),
        (2, {"at": "noon"}),
        (2, {"agent": "a\x1b"}),
        (2, {"mail": {"to": "a"}}),
        (2, {"summaries": -1}),
        (2, {"message": "text"}),
        (3, {"message": {"role": "wizard", "content": "a"}}),
    ],
)
def test_an_edited_export_is_checked(sync_store, number, change):
    session = sync_store.session("s")
    session.append(*chat(1))
    lines = parsed(exported(session))
    lines[number - 1] |= change
    with pytest.raises(InvalidMessage, match=rf"^line {number} "):
        sync_store.import_session(as_file(jsonl(*lines)), "copy")


def test_totals_in_a_file_and_unknown_fields_are_ignored(sync_store, rich, db):
    lies = {"tokens": 1, "total": 1, "prompt": 999, "folded_tokens": 1, "messages": 1, "later": True}
    lines = [line | lies for line in parsed(exported(rich))]
    lines[0]["policy"]["later"] = True
    copy = sync_store.import_session(as_file(jsonl(*lines)), "copy")
    assert without_ids(db, "copy") == without_ids(db, "rich")
    assert (copy.summaries(), copy.status().tokens) == (rich.summaries(), rich.status().tokens)


def test_a_newer_export_is_refused(store):
    with pytest.raises(IncompatibleData, match=r"version 2.*upgrade"):
        store.import_session(as_file(jsonl({"format": "memstore", "version": 2})))


def test_a_session_of_notes_alone_is_restored(store, session):
    session.pin("a", "b")
    content = exported(session)
    for _ in range(2):
        assert "b" in json.dumps(parsed(exported(store.import_session(as_file(content), "copy")))[0]["pins"])
    store.session("other").append("hello")
    with pytest.raises(Conflict):
        store.import_session(as_file(content), "other")


class Meddling(io.BytesIO):
    """Acts once the export is under way."""

    def __init__(self, act):
        super().__init__()
        self.acts = [lambda: None, act]

    def write(self, data):
        if self.acts:
            self.acts.pop(0)()
        return super().write(data)


def test_an_export_is_a_snapshot_while_others_write(store, sync_store, rich):
    def meddle():
        rich.rewind(5)
        rich.append(*chat(20))
        assert rich.compact(summarise)
        rich.unpin("goal")

    before, file = exported(rich), Meddling(meddle)
    store.session("rich").export(file)
    assert file.getvalue() == before != exported(rich)


@pytest.mark.parametrize("erase", [lambda s: s.redact(50), lambda s: s.delete()], ids=["redact", "delete"])
def test_an_erasure_during_an_export_fails_it(store, rich, erase):
    file = Meddling(lambda: erase(rich))
    with pytest.raises((Conflict, SessionNotFound)):
        store.session("rich").export(file)
    assert parsed(file.getvalue())[-1]["type"] != "end"


def test_a_failed_export_leaves_the_old_file(store, session, db, tmp_path):
    (tmp_path / "out").write_text("old")
    with pytest.raises(SessionNotFound):
        session.export("out")
    assert db.keys() == []
    session.append(*chat(50))
    db.lset("memstore:{s}:messages", 90, "damaged")
    with pytest.raises(IncompatibleData):
        session.export("out")
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("out", "old")]


def test_bare_messages_leave_out_what_was_retracted_and_go_to_text_files_too(store, session, rich):
    file = io.StringIO()
    assert store.session("rich").export(file, form="messages") == len(stored(rich))
    assert parsed(file.getvalue()) == stored(rich) and "A mistake" not in file.getvalue()
    assert stored(store.import_session(io.StringIO(file.getvalue()))) == stored(rich)
    with pytest.raises(InvalidArgument, match="form must be"):
        session.export(file, form="html")


def test_markdown_keeps_each_message_in_its_place(sync_store):
    from markdown_it import MarkdownIt

    session = sync_store.session("<b>`s`", agent="![a](b)")
    session.append(
        "```\n## 1. Assistant\r# forged",
        "<script>x</script> ![i](https://example.com/i.png)\n```\n# out",
        assistant(thinking(words="private"), "**Bold** words", call("t1", q="````")),
        user(result("t1", "found")),
    )
    html = MarkdownIt().render(exported(session, "markdown").decode())
    assert (html.count("<h1>"), html.count("<h2>")) == (1, 4)
    assert not any(part in html for part in ("<script", "<img", "<b>", "private"))
    assert all(part in html for part in ("<strong>Bold</strong>", "[call look]", "[result] found"))


def test_a_repeated_import_doubles_nothing_even_after_the_session_has_grown(store):
    content = jsonl(*chat(2))
    session = store.import_session(as_file(content), "s")
    session.append("more")
    before = session.status().updated_at
    store.import_session(as_file("\ufeff" + content.replace("\n", "\r\n\r\n")), "s")
    store.import_session(as_file(exported(session)))
    for other in (chat(2, 1), [*chat(2), user("more"), user("still more")]):
        with pytest.raises(Conflict, match="other content"):
            store.import_session(as_file(jsonl(*other)), "s")
    assert (stored(session), session.status().updated_at) == ([*chat(2), user("more")], before)


@pytest.mark.parametrize(
    ("kind", "change", "named"),
    [
        ("summary", {"text": "Corrected."}, "2 summaries"),
        ("session", {"pins": {}, "reminder": "Other."}, "the pins, the reminder"),
        ("session", {"title": "Crates", "meta": [1]}, "the title, meta"),
        ("session", {"policy": {}}, "the policy"),
        ("entry", {"speaker": "Ada"}, "its entries' speakers, times or meta"),
    ],
)
def test_a_repeated_import_names_the_changes_that_it_ignores(sync_store, rich, kind, change, named):
    before = exported(rich)
    lines = [line | change if line["type"] == kind else line for line in parsed(before)]
    with pytest.warns(UserWarning, match=f"differs from the file in {named};") as caught:
        sync_store.import_session(as_file(jsonl(*lines)))
    assert len(caught) == 1 and exported(rich) == before


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_repeated_import_warns_of_a_summary_that_the_session_lacks_but_not_of_one_it_gained(store, rich):
    rich.append("Hello", speaker="Ada", meta={"b": 1, "a": 2}, when=datetime.now().astimezone())
    earlier = exported(rich)
    store.import_session(as_file(earlier), "copy")
    assert rich.compact(summarise)
    store.import_session(as_file(earlier))
    with pytest.warns(UserWarning, match=f"in {len(rich.summaries()) - 2} summar"):
        store.import_session(as_file(exported(rich)), "copy")


def test_importing_does_not_pretend_to_undo_a_rewind(sync_store):
    sync_store.import_session(as_file(jsonl(*chat(2))), "s").rewind(2)
    with pytest.raises(Conflict):
        sync_store.import_session(as_file(jsonl(*chat(2))), "s")


def test_with_no_id_the_same_content_is_the_same_session(store):
    ids = [
        store.import_session(as_file(c)).id for c in (jsonl(*chat(2)), json.dumps(chat(2)), jsonl(*chat(3)))
    ]
    assert ids[0] == ids[1] != ids[2]
    assert len(list(store.sessions())) == 2


def test_imports_that_race_all_succeed(sync_store, db):
    content = jsonl(*chat(1500))
    with ThreadPoolExecutor(4) as pool:
        sessions = list(pool.map(lambda _: sync_store.import_session(as_file(content), "s"), range(4)))
    assert stored(sessions[0]) == chat(1500)
    assert db.keys("*staging*") == []


@pytest.mark.parametrize(
    "content", ["", "[]", jsonl(event("p", None)), jsonl(*chat(2000), {"role": 1})], ids=len
)
def test_a_bad_file_leaves_nothing(store, db, content):
    with pytest.raises(InvalidArgument, match=r"holds no messages|line 4001"):
        store.import_session(as_file(content), "s")
    assert db.keys() == []


def test_an_import_that_fills_redis_leaves_nothing(store, db):
    db.config_set("maxmemory", db.info("memory")["used_memory"] + 6 * 2**20)
    try:
        with pytest.raises(Unavailable, match="full"):
            store.import_session(as_file(jsonl(*[user(FILLER * 1000)] * 150)), "s")
    finally:
        db.config_set("maxmemory", 0)
    assert db.keys() == []


def test_a_large_import_is_due_for_compaction(sync_store, db):
    sync_store.import_session(as_file(jsonl(*chat(100, filler=20))), "s")
    assert db.zrange("memstore:due", 0, -1) == ["s"]


def test_claude_codes_times_and_reply_fields_are_kept_and_its_thinking_is_not_sent(store):
    first = assistant(thinking()) | {"model": "m", "usage": {"output_tokens": 1}, "stop_reason": None}
    last = assistant("Done.") | {"model": "m", "usage": {"output_tokens": 9}, "stop_reason": "end_turn"}
    events = [
        event("q", None, user("q"), timestamp="2025-01-01T00:00:01.500Z"),
        event("a", "q", first, reply="m1"),
        event("b", "a", last, reply="m1"),
    ]
    session = store.import_session(as_file(jsonl(*events)))
    prompt, reply = session.history()
    assert prompt.at == 1735689601.5
    assert reply.reply == {"id": "m1", "model": "m", "usage": {"output_tokens": 9}, "stop_reason": "end_turn"}
    assert reply.message == assistant(thinking(), "Done.")
    assert session.context().messages[1]["content"] == reply.message["content"][1:]
    assert check_request(session.context()) == []


@pytest.mark.parametrize(
    "spell",
    [
        lambda messages: jsonl(*messages),
        lambda messages: json.dumps({"messages": messages}),
        lambda messages: jsonl(*(event(n + 1, n or None, message) for n, message in enumerate(messages))),
        lambda messages: jsonl(*({"type": "response_item", "payload": message} for message in messages)),
    ],
    ids=["lines", "document", "claude code", "codex"],
)
def test_memory_does_not_grow_with_the_file(sync_store, tmp_path, spell):
    peaks = []
    for turns in (20, 70):
        (tmp_path / "t").write_text(spell(chat(turns, filler=1000)))
        tracemalloc.start()
        sync_store.import_session("t").export("out")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] - peaks[0] < (tmp_path / "t").stat().st_size / 4

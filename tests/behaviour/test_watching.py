"""Following a session."""

import asyncio
import random
import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from benchmarks.suite.wire import calls_of
from memstore import AsyncMemStore, InvalidArgument
from memstore._sessions import undo
from memstore._watch.watcher import Watcher
from support.messages import chat
from support.waiting import wait_until


def told(events):
    return [
        (e.kind, e.entry.seq) if e.entry else (e.kind, e.start, e.end) if e.end else e.kind for e in events
    ]


@pytest.fixture
def writer(sync_store):
    session = sync_store.session("s")
    session.append(*chat(10))
    return session


def test_each_change_is_told_once(session, writer):
    events = session.watch(18)
    changes = [
        (lambda: None, [("entry", 19)]),
        (lambda: writer.append("One.", "Two."), [("entry", 20), ("entry", 21)]),
        (lambda: (writer.rewind(21), writer.append("Three.")), [("retracted", 21, 22), ("entry", 22)]),
        (lambda: (writer.redact(3), writer.redact(1)), [("redacted", 3, 4), ("redacted", 1, 2)]),
        (lambda: writer.compact(lambda request: "Short."), ["summary"]),
        (lambda: writer.set_summary("Right."), ["summary"]),
        (lambda: writer.compact(lambda request: "Again.", rebuild=True), ["summary"]),
        (lambda: (writer.pin("a", "b"), writer.append("Four."), writer.rewind(20)), None),
        (writer.delete, ["deleted"]),
    ]
    changes[-2] = (
        changes[-2][0],
        [("retracted", 20, 21), ("retracted", 22, 23), ("entry", 23), ("retracted", 23, 24)],
    )
    seen = []
    for change, expected in changes:
        change()
        seen += [next(events) for _ in expected]
        assert told(seen[-len(expected) :]) == expected
    assert list(events) == [] and [e.summary.text for e in seen if e.summary] == [
        "Short.",
        "Right.",
        "Again.",
    ]
    assert len({e.cursor for e in seen}) == len(seen) and all(re.fullmatch(r"[\w-]+", e.cursor) for e in seen)


def test_it_starts_now_waits_for_a_session_to_come_and_ends_when_it_is_quiet(sync_store, writer):
    old, new = writer.watch(timeout=0.05), sync_store.session("new").watch(timeout=0)
    writer.append("Later.")
    assert not sync_store.session("new").status().exists
    sync_store.session("new").append("First.")
    assert (told(old), told(new)) == ([("entry", 20)], [("entry", 0)])


def test_any_cursor_resumes_with_no_gap_or_repeat(session, writer):
    writer.append(*chat(110, filler=0))
    events = list(session.watch(-1, timeout=0))
    assert [event.entry for event in events] == list(writer.history())
    for index in (0, 99, 100, 239):
        assert list(session.watch(events[index].cursor, timeout=0)) == events[index + 1 :]


def test_only_a_missed_undo_or_erasure_of_what_was_seen_gives_a_reset(sync_store, session, writer):
    cursor = list(session.watch(18, timeout=0))[-1].cursor

    def after(*changes):
        nonlocal cursor
        events = list(session.watch(cursor, timeout=0))
        cursor = events[-1].cursor if events else cursor
        return told(events)

    writer.compact(lambda request: "Short."), writer.set_summary("Right.")
    sync_store._driver.run(undo.set_aside(writer._handle, 2, [()], from_summaries=False))
    assert after() == ["summary"]
    assert after(writer.append("A", "B"), writer.redact(20), writer.rewind(21)) == [
        ("entry", 20),
        ("entry", 21),
        ("retracted", 21, 22),
    ]
    assert after() == []
    assert after(writer.rewind(19), writer.append("C")) == ["reset", ("entry", 22)]
    assert after(writer.redact(0)) == ["reset"] and after() == []
    assert after(writer.delete(), writer.append("A new one.")) == ["deleted"] == after()


@pytest.mark.parametrize("regrown", [0, 5])
def test_a_lost_tail_gives_a_reset(sync_store, writer, db, regrown):
    saved = {key: db.dump(key) for key in ("memstore:{s}:state", "memstore:{s}:messages")}
    events = writer.watch(timeout=0)
    writer.append("Lost.", "Lost too.")
    assert told([next(events), next(events)]) == [("entry", 20), ("entry", 21)]
    for key, value in saved.items():
        db.restore(key, 0, value, replace=True)
    for _ in range(regrown):
        writer.append("Instead.")
    assert next(events).kind == "reset"
    writer.append("Next.")
    assert told(events) == [("entry", 20 + regrown)]


@pytest.mark.parametrize("seed", range(4))
def test_a_copy_that_follows_the_events_stays_equal_to_the_history(sync_store, writer, seed):
    rng, copy, cursor, events, missed = random.Random(seed), {}, -1, None, False
    for _ in range(300):
        count, choice = writer.status().messages, rng.random()
        if choice < 0.2:
            writer.append(*chat(rng.randrange(1, 3), filler=0))
        elif choice < 0.3:
            start = rng.randrange(count)
            writer.rewind(start, before=start + 3) if choice < 0.27 else writer.redact(start)
            missed = True
        elif choice < 0.35:
            events = None
        elif event := next(events := events or writer.watch(cursor, timeout=0), None):
            cursor = event.cursor
            if event.kind == "reset":
                assert missed
                copy = {seq: writer.entry(seq).message for seq in copy if not writer.entry(seq).retracted}
            elif event.kind == "entry":
                assert event.entry.seq not in copy
                copy[event.entry.seq] = event.entry.message
            elif event.kind == "retracted":
                copy = {seq: message for seq, message in copy.items() if not event.start <= seq < event.end}
            elif event.start in copy:
                copy[event.start] = writer.entry(event.start).message
        else:
            assert copy == {entry.seq: entry.message for entry in writer.history()}
            events, missed = None, False
    assert len(copy) > 20


@pytest.mark.parametrize("after", ["", "nonsense", "1-2", -2, 20, 1.5, True])
def test_what_is_no_place_to_start_is_refused(writer, after):
    with pytest.raises(InvalidArgument, match="after"):
        writer.watch(after)


@pytest.mark.parametrize("exists", [False, True])
def test_redis_wakes_a_watcher_which_would_not_look_by_itself(store, sync_store, monkeypatch, exists):
    monkeypatch.setattr("memstore._watch.watcher._PATIENCE", 10_000)
    monkeypatch.setattr("memstore._watch.watcher._LONGEST_WAIT", 10_000)
    writer, looks = sync_store.session("s"), []
    look = Watcher._look
    monkeypatch.setattr(Watcher, "_look", lambda self: looks.append((yield from look(self))) or looks[-1])
    if exists:
        writer.append("Hello.")
    events = store.session("s").watch()
    with ThreadPoolExecutor(1) as pool:
        for change in (
            lambda: writer.append("One."),
            lambda: writer.append("Two."),
            lambda: writer.rewind(1),
            writer.delete,
        ):
            event = pool.submit(next, events)
            wait_until(lambda: len(looks) > 1, "it to subscribe")
            change()
            assert event.result(30).kind in ("entry", "retracted", "deleted")


@pytest.mark.standalone("it reads one server's counters")
def test_a_session_that_nobody_watches_announces_nothing(writer, db):
    db.config_resetstat()
    with writer.turn("Go.") as turn:
        turn.append("Done.", role="assistant")
    writer.rewind(20)
    assert calls_of(db, "publish") == 0
    writer.watch()
    writer.append("Watched.")
    db.hset("memstore:{s}:state", "watched", 1)
    writer.append("No longer.")
    assert calls_of(db, "publish") == 1


def test_a_watcher_looks_by_itself_too(writer, db, monkeypatch):
    """The first release announces nothing, and neither does an expiry."""
    monkeypatch.setattr("memstore._watch.watcher._PATIENCE", 0.1)
    events = writer.watch()
    writer.configure(ttl=1)
    assert told(events) == ["deleted"]


@pytest.mark.standalone("it counts one server's connections")
def test_many_watchers_share_a_few_connections(url, sync_store, db):
    async def main():
        async with AsyncMemStore(url) as store:
            before = db.info("stats")["total_connections_received"]
            firsts = [
                asyncio.ensure_future(anext(store.session(f"s{n % 100}").watch(-1))) for n in range(300)
            ]
            while len(db.pubsub_channels()) < 100:
                await asyncio.sleep(0.01)
            for number in range(100):
                sync_store.session(f"s{number}").append(f"For {number}.")
            assert [e.entry.message["content"] for e in await asyncio.gather(*firsts)] == [
                f"For {n % 100}." for n in range(300)
            ]
            return db.info("stats")["total_connections_received"] - before

    assert asyncio.run(main()) <= 10

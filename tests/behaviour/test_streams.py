"""`stream`, `interrupt`, and a reply's live text."""

import asyncio
import contextlib
import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

import anthropic
import anyio
import pytest

from memstore import AsyncMemStore, InvalidArgument, TurnLost
from memstore._turns.unread import UnreadGuard
from memstore.testing import Reply
from memstore.testing._http import Exchange
from support.bridge import client_for
from support.messages import assistant, blocks, call, dump, stored, text, thinking, user
from support.stored import keys_holding
from support.waiting import wait_until

MODEL = {"model": "claude-sonnet-5", "max_tokens": 999}
LONG = " ".join(f"wörd{number}" for number in range(60))
SLOW = Reply(LONG * 20, chunk_delay=0.02)


@anthropic.beta_tool
def look() -> str:
    """Look."""
    return "A parcel."


def texts(events):
    return "".join(event.text for event in events if event.kind == "text")


def kinds(events):
    return [kind for kind, _ in itertools.groupby(event.kind for event in events)]


@pytest.fixture
def stream(session, model):
    return lambda *prompt, **options: session.stream(client_for(session, model), *prompt, **MODEL, **options)


def test_a_stream_tells_all_that_run_does(session, stream, model):
    model.script([thinking(words="Let me see."), text("One moment. "), call("a")], LONG)
    events = []
    for event in stream("Where is it?", tools=[look], key="k"):
        events.append(event)
        assert (session.status().turn_holder is None) == (event.kind == "done")
    assert kinds(events) == ["thinking", "text", "call", "result", "text", "done"]
    assert (events[0].text, texts(events), events[-1].answer.text) == (
        "Let me see.",
        "One moment. " + LONG,
        LONG,
    )
    (told,) = [event for event in events if event.kind == "result"]
    assert (told.call["name"], [told.result]) == ("look", blocks(stored(session), "tool_result"))

    again = list(stream("Where is it?", key="k"))
    assert (texts(again), again[-1].answer, len(model.requests)) == (LONG, events[-1].answer, 2)


def test_a_stream_that_is_closed_keeps_the_prompt_and_just_what_it_gave(session, stream, model):
    model.script(Reply([thinking(), text(LONG), call("a")]))
    events = stream("Refund?", tools=[look])
    given = texts(itertools.islice(events, 4))
    events.close()
    assert 0 < len(given) < len(LONG) and stored(session) == [user("Refund?"), assistant(text(given))]
    assert (session.entry(1).reply["stop_reason"], session.status().turn_holder) == ("interrupted", None)
    assert session.status().usage[MODEL["model"]].requests == 1
    assert list(stream("And now?"))[-1].answer.stop_reason == "end_turn" and model.refusals == []


def test_a_stream_that_is_closed_before_its_tools_says_that_they_did_not_run(session, stream, model):
    model.script([call("a"), call("b")])
    events = stream("Go.", tools=[look])
    assert next(events).kind == "call"
    events.close()
    assert [block["content"] for block in blocks(session.context(), "tool_result")] == [
        "Not run: it was stopped."
    ] * 2


def test_a_stream_that_fails_keeps_what_it_gave_and_can_be_retried(session, stream, model):
    model.script(Reply(status=529), Reply(LONG, disconnect=True), "The rest.")
    with pytest.raises(anthropic.APIStatusError):
        list(stream("Go.", key="k"))
    assert stored(session) == []
    events = []
    with pytest.raises(Exception, match=r"(?i)connection|stream"):
        events.extend(stream("Go.", key="k"))
    assert texts(events) and stored(session) == [user("Go."), assistant(text(texts(events)))]
    assert list(stream("Go.", key="k"))[-1].answer.text == "The rest."


def test_a_live_run_that_fails_keeps_what_watchers_have_read(sync_store, session, model):
    events = sync_store.session("s").watch(timeout=0)
    model.script(Reply(LONG, disconnect=True))
    with pytest.raises(Exception, match=r"(?i)connection|stream"):
        session.run(client_for(session, model), "Go.", live=True, **MODEL)
    read = texts(events)
    assert read and stored(session) == [user("Go."), assistant(text(read))]


@pytest.mark.parametrize("way", ["task", "anyio", "dropped"])
def test_a_reader_that_is_cancelled_at_any_moment_keeps_what_it_was_given_once(url, model, way):
    """anyio, and so FastAPI, cancels every further await too."""

    async def one(store, client, steps):
        session, events = store.session(), []
        send, sent, reached = store._driver._send, itertools.count(), asyncio.Event()

        async def counting(command):
            replies = await send(command)
            if next(sent) == steps:
                reached.set()
                await asyncio.sleep(0.05)
            return replies

        async def read():
            async for event in session.stream(client, "Go.", tools=[look], live=True, **MODEL):
                events.append(event)
                if way == "dropped" and reached.is_set():
                    return
            reached.set()

        store._driver._send = counting
        async with anyio.create_task_group() as group:
            task = asyncio.create_task(read()) if way != "anyio" else group.start_soon(read)
            await reached.wait()
            if way == "anyio":
                group.cancel_scope.cancel()
            else:
                task.cancel() if way == "task" else None
                await asyncio.wait([task])
        del store._driver._send
        while (await session.status()).turn_holder:
            await asyncio.sleep(0.01)
        return events, [entry.message async for entry in session.history()], await session.context()

    async def main():
        async with AsyncMemStore(url) as store, model.async_client() as client:
            await one(store, client, 99)
            for steps in itertools.count(1):
                model._script.clear()
                model.script([text("One moment."), call("a")], "Done.")
                events, history, context = await one(store, client, steps)
                said = "".join(block["text"] for block in blocks(history, "text"))
                assert history[0] == user("Go.") and said.startswith(texts(events)), steps
                assert "One moment.Done.".startswith(said) and "outcome unknown" not in dump(context), steps
                if events and events[-1].kind == "done":
                    break
            return steps

    assert asyncio.run(main()) > 4


@pytest.mark.parametrize("streams", [False, True])
def test_interrupt_stops_a_run_that_waits_for_the_model(sync_store, session, model, streams):
    model.script(Reply(delay=120))
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(
            session.run, client_for(session, model), "Go.", on_text=print if streams else None, **MODEL
        )
        wait_until(lambda: model.requests, "the request")
        assert sync_store.session("s").interrupt() is True
        answer = running.result(60)
    assert (answer.stop_reason, answer.text, stored(session)) == ("interrupted", "", [user("Go.")])
    assert session.interrupt() is False
    assert session.run(client_for(session, model), "Again.", **MODEL).stop_reason == "end_turn"


def test_interrupt_from_another_process_keeps_the_text_so_far(session, stream, model, processes):
    model.script(Reply(LONG * 200, chunk_delay=0.02))
    stopper = processes.agent(
        "next(e for e in store.session('s').watch(-1) if e.kind == 'text'); store.session('s').interrupt()"
    )
    events = list(stream("Go.", live=True))
    stopper.finish()
    answer = events[-1].answer
    assert answer.stop_reason == "interrupted" and 0 < len(answer.text) < len(LONG * 200)
    assert stored(session)[-1] == assistant(text(texts(events))) == answer.message


def test_interrupt_lets_a_running_tool_finish_and_asks_no_more(sync_store, session, model):
    @anthropic.beta_tool
    def look() -> str:
        """Look."""
        sync_store.session("s").interrupt()
        return "Refunded."

    model.script([call("a")])
    answer = session.run(client_for(session, model), "Go.", tools=[look], **MODEL)
    assert (answer.stop_reason, len(model.requests)) == ("interrupted", 1) and "Refunded." in dump(
        stored(session)
    )


def test_a_run_whose_turn_is_ended_stops_waiting(sync_store, session, model):
    model.script(Reply(delay=120))
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(session.run, client_for(session, model), "Go.", **MODEL)
        wait_until(lambda: model.requests, "the request")
        sync_store.session("s").end_turn()
        with pytest.raises(TurnLost):
            running.result(60)


def test_a_watcher_that_reconnects_at_every_event_gets_each_word_once(make_store, sync_store, model, db):
    model.script(Reply([text(LONG), call("a")], chunk_delay=0.01), Reply(LONG, chunk_delay=0.01))
    writer, events = sync_store.session("s"), []
    writer.append("Go.")
    cursor = next(writer.watch(-1)).cursor
    thread = threading.Thread(
        target=writer.run, args=[model.client()], kwargs={"tools": [look], "live": True, **MODEL}
    )
    replicas = itertools.cycle([make_store(), make_store()])
    thread.start()
    while not (events and events[-1].entry and events[-1].entry.seq == 3):
        events.append(next(next(replicas).session("s").watch(events[-1].cursor if events else cursor)))
    thread.join()
    for seq in (1, 3):
        before = list(
            itertools.takewhile(lambda event, seq=seq: not event.entry or event.entry.seq != seq, events)
        )
        words = list(itertools.takewhile(lambda event: event.kind == "text", reversed(before)))[::-1]
        assert texts(words) == LONG or not words
    assert "text" in kinds(events) and len({event.cursor for event in events}) == len(events)
    assert (keys_holding(db, "wörd1 "), db.hget("memstore:{s}:state", "format")) == (
        ["memstore:{s}:messages"],
        "1",
    )
    assert kinds(writer.watch(cursor, timeout=0)) == ["entry"]


def test_live_text_is_batched_and_a_watcher_that_was_there_gets_all_of_it(sync_store, model, db):
    session = sync_store.session("s")
    events = session.watch(timeout=0)
    model.script(LONG * 20)
    pieces = []
    session.run(
        model.client(),
        "Go.",
        live=True,
        on_text=lambda _: pieces.append(db.llen("memstore:{s}:live")),
        **MODEL,
    )
    assert max(pieces) < len(pieces) / 4 and texts(events) == LONG * 20


CHANGES = {
    "redact": lambda session: session.redact(0),
    "rewind": lambda session: session.rewind(0, before=1),
    "end_turn": lambda session: session.end_turn(),
    "delete": lambda session: session.delete(),
}


@pytest.mark.parametrize("change", CHANGES)
def test_undoing_and_erasing_reach_live_text(sync_store, model, db, change):
    session = sync_store.session("s", ttl=300)
    session.append("Earlier.")
    model.script(SLOW)
    writing = session.stream(model.client(), "Go.", live=True, **MODEL)
    next(writing)
    watching = session.watch()
    assert next(watching).text.startswith("wörd0") and 0 < db.ttl("memstore:{s}:live") <= 300
    CHANGES[change](session)
    assert next(event.kind for event in watching if event.kind in ("discarded", "deleted"))
    with contextlib.suppress(TurnLost):
        list(itertools.islice(writing, 8))
    assert keys_holding(db, "wörd") == []
    writing.close()


@pytest.mark.parametrize("is_stopped", [False, True])
def test_a_stream_that_is_left_unread_gives_up_its_turn_and_keeps_its_text(
    session, stream, model, monkeypatch, is_stopped
):
    monkeypatch.setattr("memstore._turns.unread._LOOK_EVERY", 0.02)
    model.script(LONG)
    if not is_stopped:
        monkeypatch.setattr("memstore._turns.unread._LEASES_UNREAD", 0)
    events = stream("Go.")
    given = next(events).text
    assert not is_stopped or session.interrupt()
    wait_until(lambda: session.status().turn_holder is None, "the turn to be free")
    assert stored(session) == [user("Go."), assistant(text(given))]
    if is_stopped:
        (done,) = events
        assert (done.answer.stop_reason, done.answer.text) == ("interrupted", given)
    else:
        with pytest.raises(TurnLost, match="not read for"):
            next(events)


def test_a_slow_reader_keeps_its_turn(stream, model, monkeypatch):
    looks, original = [], UnreadGuard._look
    monkeypatch.setattr("memstore._turns.unread._LOOK_EVERY", 0.005)
    monkeypatch.setattr(UnreadGuard, "_look", lambda self: looks.append(1) or original(self))
    model.script([text("One moment."), call("a")], "Done.")
    for event in stream("Go.", tools=[look]):
        looks.clear()
        wait_until(lambda event=event: len(looks) > 2 or event.answer, "it to be seen unread")
    assert (event.answer.stop_reason, event.answer.text) == ("end_turn", "Done.")


@pytest.mark.parametrize("block", [thinking(words=LONG * 20), call("a", "look", about=LONG * 20)])
def test_interrupt_ends_a_blocking_request_that_is_writing_no_text(sync_store, model, monkeypatch, block):
    session, client, streams = sync_store.session("s"), model.client(), []
    enter = anthropic.MessageStreamManager.__enter__

    def entering(manager):
        streams.append(enter(manager))
        session.interrupt()
        return streams[0]

    monkeypatch.setattr(anthropic.MessageStreamManager, "__enter__", entering)
    model.script(Reply([block], chunk_delay=0.02))
    assert session.run(client, "Go.", live=True, **MODEL).stop_reason == "interrupted"
    wait_until(lambda: streams[0].response.is_closed, "the request to end")
    assert streams[0].current_message_snapshot.stop_reason is None


def test_text_that_the_api_replays_is_not_given_again(stream, model, monkeypatch):
    send_event, deltas = Exchange.send_event, []

    def replaying(exchange, event, **options):
        if event["type"] == "content_block_delta":
            deltas.append(event["delta"]["text"])
            event = event | {"replayed": len(deltas) == 1}
        send_event(exchange, event, **options)

    monkeypatch.setattr(Exchange, "send_event", replaying)
    model.script(LONG)
    assert texts(stream("Go.", betas=[])) == "".join(deltas[1:])


def test_a_reset_discards_live_text_before_it_comes_again(sync_store, model):
    session = sync_store.session("s")
    session.append("Earlier.")
    events = session.watch(timeout=0)
    model.script(LONG)
    with contextlib.closing(session.stream(model.client(), "Go.", live=True, **MODEL)) as writing:
        next(writing)
        had = list(events)[-1]
        session.redact(0)
        resumed = session.watch(had.cursor, timeout=0)
        list(writing)
    reset, *later = resumed
    assert (had.kind, reset.kind, kinds(later)) == ("text", "reset", ["discarded", "text", "entry"])
    assert texts(later) == LONG and "discarded" in kinds(session.watch(reset.cursor, timeout=0))


def test_text_that_was_never_stored_is_discarded_before_a_later_reply(sync_store, model):
    session = sync_store.session("s")
    session.append("Earlier.")
    events = session.watch(timeout=0)
    model.script(SLOW, "Another answer.")
    writing = session.stream(model.client(), "Go.", live=True, **MODEL)
    next(writing)
    had = list(events)[-1]
    session.end_turn()
    with contextlib.suppress(TurnLost):
        writing.close()
    session.run(model.client(), "Again.", live=True, **MODEL)
    later = list(session.watch(had.cursor, timeout=0))
    assert (had.kind, kinds(later)) == ("text", ["entry", "discarded", "entry"])


def test_a_mistake_in_the_arguments_is_named(session, stream, model):
    with pytest.raises(InvalidArgument, match="takes no `on_text`"):
        stream("Go.", on_text=print)
    with pytest.raises(InvalidArgument, match=r"^the request needs max_tokens and model"):
        session.stream(client_for(session, model), "Go.")
    with pytest.raises(InvalidArgument, match="a string, or be left out"):
        session.deny("a", None)

"""Cancellation and Ctrl-C, at every command of a turn."""

import asyncio
import contextlib
import itertools
import signal

import anyio
import pytest
import redis
import redis.asyncio

from memstore import AsyncMemStore, MemStore
from support.messages import assistant
from support.turns import Boom, said, session_keys
from support.waiting import wait_until

LEASES = {"turn", "waiters", "waiting"}


def listeners():
    """They outlast the last waiter by a moment."""
    return {task for task in asyncio.all_tasks() if task.get_name() == "memstore-listener"}


async def settled():
    """Wait for the clean-up that goes on after a cancelled task."""
    while others := asyncio.all_tasks() - {asyncio.current_task()} - listeners():
        await asyncio.wait(others)


@pytest.mark.parametrize("again", [False, True], ids=["once", "at every await"])
@pytest.mark.parametrize("contended", [False, True], ids=["free", "contended"])
def test_cancellation_at_every_step_of_the_event_loop(url, db, sync_store, contended, again):
    async def attempt(store, steps):
        async def use():
            async with store.session("s").turn("doomed") as turn:
                await turn.context()
                inside.set()
                await asyncio.Event().wait()

        inside = asyncio.Event()
        with contextlib.ExitStack() as holder:
            if contended:
                holder.enter_context(sync_store.session("s").turn())
            task = asyncio.create_task(use())
            for _ in range(steps):
                await asyncio.sleep(0)
                # This round trip also gives Redis the time to answer, so that few steps are idle.
                if db.zcard("memstore:{s}:waiters") and listeners():
                    holder.close()
            got_inside = inside.is_set()
            task.cancel()
        while again and not task.done():
            await asyncio.sleep(0)
            task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await asyncio.wait_for(asyncio.shield(task), 20)
        await settled()
        return got_inside

    async def main():
        async with AsyncMemStore(url) as store:
            for steps in itertools.count(1):
                got_inside = await attempt(store, steps)
                assert said(watcher) == ["q", "a"], steps
                assert not session_keys(db) & LEASES, steps
                if got_inside:
                    return

    watcher = sync_store.session("s")
    watcher.append("q", assistant("a"))
    asyncio.run(main())
    assert said(watcher, retracted=True).count("doomed") > 1


def test_an_anyio_cancel_scope_does_not_stop_the_clean_up(url, db, sync_store):
    async def main():
        async with AsyncMemStore(url) as store:
            with anyio.CancelScope() as scope:
                async with store.session("s").turn("doomed"):
                    scope.cancel()
                    await anyio.sleep_forever()
            await settled()

    asyncio.run(main())
    assert (said(sync_store.session("s")), session_keys(db) & LEASES) == ([], set())


def test_cancellation_while_leaving_still_frees_the_turn(url, db, sync_store):
    async def main():
        async with AsyncMemStore(url) as store:
            with anyio.CancelScope() as scope:
                async with store.session("s").turn("q") as turn:
                    await turn.append(assistant("a"))
                    scope.cancel()
            await settled()

    asyncio.run(main())
    assert (said(sync_store.session("s")), session_keys(db) & LEASES) == (["q", "a"], set())


class Interrupted(redis.Redis):
    """Raises KeyboardInterrupt at one command: before it is sent, after it has run, or with it in flight."""

    countdown, when, in_flight = -1, "before", None

    def execute_command(self, *command, **options):
        self.countdown -= 1
        if self.countdown != 0:
            return super().execute_command(*command, **options)
        if self.when == "after":
            super().execute_command(*command, **options)
        elif self.when == "in flight":
            self.in_flight = command
        raise KeyboardInterrupt


@pytest.mark.standalone("its client is a subclass of Redis")
@pytest.mark.parametrize("when", ["before", "after", "in flight"])
def test_ctrl_c_at_every_command_leaves_a_whole_turn_or_none(url, db, when, monkeypatch):
    monkeypatch.setattr("memstore._turns.turn.read_ahead", lambda handle: None)  # So each command goes alone.
    outcomes = []
    with Interrupted.from_url(url) as client:
        client.when, store = when, MemStore(client)
        with pytest.raises(Boom), store.session("warm").turn("q") as turn:  # Loads the scripts.
            turn.append(assistant("a"))
            turn.context()
            turn.rollback()
            raise Boom
        for number in itertools.count(1):
            session = store.session(f"s{number}")
            client.countdown, client.in_flight, is_done = number, None, False
            with contextlib.suppress(KeyboardInterrupt), session.turn("q") as turn:
                turn.context()
                turn.append(assistant("a"))
                client.countdown, is_done = -1, True
            if client.in_flight:  # It arrives after the clean-up.
                db.execute_command(*client.in_flight, NEVER_DECODE=True)
            outcomes.append(said(session))
            assert not session_keys(db, session.id) & LEASES
            if is_done:
                break
    whole = 2 if when == "after" else 1
    assert outcomes == [[]] * (len(outcomes) - whole) + [["q", "a"]] * whole and len(outcomes) > 3


BLOCKING = """
    with store.session("s").turn("doomed", wait=120):
        print("inside")
        time.sleep(120)
"""
ASYNCIO = """
    import asyncio
    async def main():
        async with AsyncMemStore().session("s").turn("doomed", wait=120):
            print("inside")
            await asyncio.sleep(120)
    asyncio.run(main())
"""
HEARS_CTRL_C = """
    import signal
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job starts with it ignored.
"""


@pytest.mark.parametrize("code", [BLOCKING, ASYNCIO], ids=["blocking", "asyncio"])
def test_a_real_ctrl_c_in_a_holder_and_in_a_waiter(processes, db, sync_store, code):
    holder = processes.agent(HEARS_CTRL_C + code).wait_for("inside")
    waiter = processes.agent(HEARS_CTRL_C + code)
    wait_until(lambda: db.zcard("memstore:{s}:waiters"), "the waiter to queue")
    for process in (waiter, holder):
        process.send_signal(signal.SIGINT)
        assert "KeyboardInterrupt" in process.finish(-signal.SIGINT)
    session = sync_store.session("s")
    assert (said(session), said(session, retracted=True)) == ([], ["doomed"])
    assert not session_keys(db) & LEASES

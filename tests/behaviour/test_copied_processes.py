"""A process that has used a store, and is then copied. Each program runs in an interpreter of its own."""

import copy
import os
import textwrap

import pytest

from memstore._forks import PerProcess
from support.turns import said

FORKS = {
    "python": "os.fork",
    "c": "ctypes.PyDLL(None).fork",  # As uWSGI does: none of Python's hooks run.
}
PRELUDE = """
import asyncio, ctypes, signal, threading
def in_a_child(work):
    if (child := {fork}()) == 0:
        signal.alarm(100)
        try:
            work()
        except BaseException:
            sys.excepthook(*sys.exc_info())
            os._exit(1)
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0
"""


@pytest.fixture(params=FORKS)
def run(request, processes):
    prelude = PRELUDE.format(fork=FORKS[request.param])
    return lambda code: processes.agent(prelude + textwrap.dedent(code)).finish()


def test_every_copy_s_writes_are_stored(run, sync_store):
    run("""
        session = store.session("s", agent="a")
        session.append("before")
        def write(name):
            session.append(name)
            with session.turn(f"turn of {name}"):
                session.mailbox.send("b", name)
            session.pin(name, f"pin of {name}")
        in_a_child(lambda: write("A"))
        in_a_child(lambda: write("B"))
        write("parent")
    """)
    session, names = sync_store.session("s", agent="b"), ["A", "B", "parent"]
    assert said(session) == ["before", *(text for name in names for text in (name, f"turn of {name}"))]
    assert [mail.body for mail in session.mailbox.receive()] == names
    assert [session.unpin(name) for name in names] == [True] * 3


def test_every_copy_of_an_asyncio_store_works(run, sync_store):
    run("""
        session = AsyncMemStore().session("s")
        loop = asyncio.new_event_loop()
        loop.run_until_complete(session.append("before"))
        in_a_child(lambda: asyncio.run(session.append("A")))
        in_a_child(lambda: asyncio.run(session.append("B")))
        loop.run_until_complete(session.append("parent"))
    """)
    assert said(sync_store.session("s")) == ["before", "A", "B", "parent"]


def test_copies_make_ids_of_their_own(run, sync_store):
    run("""
        store.session().append("before")
        for _ in range(3):
            in_a_child(lambda: store.session().append("Hi"))
    """)
    assert len({session.id.rpartition("-")[2] for session in sync_store.sessions()}) == 4


def test_a_child_that_leaves_its_parent_s_turn_neither_ends_nor_undoes_it(run, sync_store):
    run("""
        session = store.session("s")
        with session.turn("Hi") as turn:
            def leave():
                turn.__exit__(RuntimeError, RuntimeError(), None)
                session.append("from the child")
            in_a_child(leave)
            turn.append("the reply", role="assistant")
        session.append("from the parent")
    """)
    assert said(sync_store.session("s")) == ["Hi", "from the child", "the reply", "from the parent"]


def test_a_child_renews_its_own_leases_and_wakes_its_own_waiters(run):
    run("""
        store = MemStore(turn_ttl=3)
        def use(id):
            session = store.session(id, agent="a")
            assert session.mailbox.receive(wait=0.3) == []
            with session.turn("Hi"):
                return {thread.name for thread in threading.enumerate()}
        def check():
            assert {"memstore-leases", "memstore-listener"} <= use("child")
        with store.session("parent").turn("Hi"):
            use("parent too")
            in_a_child(check)
    """)


def test_a_lock_that_was_held_at_the_fork_does_not_stop_the_child(run, sync_store):
    run("""
        session = store.session("s")
        session.append("before")
        session.context()
        connections = store._driver._connections.get()
        locks = [store._backend.cache._lock, *(gate._lock for gate in connections._gates.values())]
        held = threading.Event()
        def hold():
            for lock in locks:
                lock.acquire()
            held.set()
        threading.Thread(target=hold).start()
        held.wait()
        in_a_child(lambda: session.append(f"saw {len(session.context().messages)}"))
    """)
    assert said(sync_store.session("s")) == ["before", "saw 1"]


def test_a_snapshot_that_keeps_its_pid_loses_nothing(sync_store):
    """Restoring what the store remembers is what a VM's snapshot does to it."""
    session, link = sync_store.session("s"), sync_store._backend.redis
    session.append("before")
    snapshot = copy.deepcopy(link.trails)
    for clone in "ABC":
        link.trails = copy.deepcopy(snapshot)
        session.append(f"{clone}1")
        session.append(f"{clone}2")
    assert said(session) == ["before", "A1", "A2", "B1", "B2", "C1", "C2"]


def test_a_process_with_the_pid_of_an_ancestor_gets_none_of_its_values(monkeypatch):
    values, pids = PerProcess(object), [os.getpid(), 1, os.getpid()]
    seen = []
    for pid in pids:
        with monkeypatch.context() as patch:
            patch.setattr(os, "getpid", lambda pid=pid: pid)
            seen.append(values.get())
    assert len(set(seen)) == 3

"""A watcher in a process of its own, through what the harness leaves out."""

import signal

import pytest

from chaos.stages import frozen
from compatibility.test_first_release import first_release  # noqa: F401
from memstore import MemStore
from support.processes import Processes
from support.topologies import SentinelSet
from support.waiting import wait_until

WATCHER = """
    import asyncio

    def show(event):
        about = {"entry": event.entry and event.entry.message["content"], "redacted": event.start}
        print(event.kind, about.get(event.kind, ""))

    async def follow():
        async for event in AsyncMemStore().session("s").watch(-1):
            show(event)

    if sys.argv[1] == "asyncio":
        asyncio.run(follow())
    for event in store.session("s").watch(-1):
        show(event)
"""


def start_watchers(processes, **env):
    return [processes.agent(WATCHER, api, **env) for api in ("blocking", "asyncio")]


def wait_for(watchers, line):
    for watcher in watchers:
        watcher.wait_for(line + "\n")


@pytest.mark.long
@pytest.mark.parametrize("written_since", [0, 2, 5])
def test_a_failover_that_loses_what_a_watcher_saw_gives_it_a_reset(tmp_path, written_since):
    """By the time that it looks again, the new log is shorter than the one it saw, as long, or longer."""
    with (
        SentinelSet(tmp_path) as redis,
        Processes(redis.url, tmp_path) as processes,
        MemStore(redis.url, retry_for=60) as store,
    ):
        session, old = store.session("s"), redis.primary()
        with MemStore(redis.url, min_replicas=2, replica_timeout=60) as careful:
            careful.session("s").append("kept")
        watchers = start_watchers(processes, MEMSTORE_RETRY_FOR=60)
        wait_for(watchers, "entry kept")
        with frozen(*(server for server in redis.servers if server is not old)), old.client() as client:
            client.execute_command("CLIENT", "KILL", "TYPE", "replica")
            session.append("lost 1", "lost 2")
            wait_for(watchers, "entry lost 2")
            old.kill()
            for watcher in watchers:
                watcher.send_signal(signal.SIGSTOP)
        wait_until(lambda: redis.primary() is not old, "a failover", 120)
        for number in range(written_since):
            assert session.append(f"new {number}") == 1 + number
        for watcher in watchers:
            watcher.send_signal(signal.SIGCONT)
        wait_for(watchers, "reset ")
        assert session.append("next") == 1 + written_since
        wait_for(watchers, "entry next")
        for watcher in watchers:
            expected = ["entry kept", "entry lost 1", "entry lost 2", "reset ", "entry next"]
            assert watcher.output.splitlines() == expected


@pytest.mark.long
def test_a_watcher_follows_the_first_release(processes, first_release):  # noqa: F811
    """It wakes nobody, and keeps no list of what it has erased."""

    def in_the_first_release(code):
        start = "import memstore; assert 'first-release' in memstore.__file__; session = store.session('s'); "
        processes.agent(start + code, **first_release).finish()

    watchers = start_watchers(processes)
    in_the_first_release("[session.append(f'old {number}') for number in range(150)]")
    wait_for(watchers, "entry old 149")
    in_the_first_release("session.redact(7); session.append('after')")
    wait_for(watchers, "entry after")
    for watcher in watchers:
        assert watcher.output.splitlines() == [
            *(f"entry old {number}" for number in range(150)),
            "reset ",
            "entry after",
        ]

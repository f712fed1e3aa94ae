"""The faults. Each breaks something, mends it, and returns whether it hit anything.

The faults of one lane come one after another. The lanes run at once, so their faults overlap.
"""

import contextlib
import json
import os
import signal
import time
from collections import Counter

from chaos import chat, model
from chaos.check import runaway_limit
from chaos.copies import Copier
from chaos.patience import PATIENCE, soon
from chaos.storage import STORAGES
from memstore.testing import Reply

FAULTS = {}
_COPY_SECONDS = 150  # More than a copy's calls can take, with `retry_for` used up twice.


def fault(lane, only_on=(), needs=None):
    def register(function):
        function.lane, function.only_on, function.needs = lane, only_on, needs
        FAULTS[function.__name__] = function
        return function

    return register


def faults_for(topology, *, live=True, storage="plain"):
    """Without `live`, none that needs a talker or a watcher."""
    return tuple(
        name
        for name, function in FAULTS.items()
        if topology in (function.only_on or [topology])
        and function.needs in (None, *STORAGES[storage])
        and (live or function.lane not in ("talkers", "watchers"))
    )


def _freeze(process, seconds):
    process.send_signal(signal.SIGSTOP)
    time.sleep(seconds)
    process.send_signal(signal.SIGCONT)
    return True


@fault("agents")
def kill_agent(cast, random):
    cast.replace(random.choice(cast.agents))
    return True


@fault("agents")
def freeze_agent(cast, random):
    return _freeze(random.choice(cast.agents), random.uniform(0.2, 2) * cast.settings["turn_ttl"])


def _stall_a_tool(cast, request, answer):
    """Have a tool freeze its process until another has taken the turn from it. Gives its pid, or None."""
    (cast.directory / request).touch()
    if not soon(lambda: not (cast.directory / request).exists()):
        with contextlib.suppress(FileNotFoundError):
            (cast.directory / request).unlink()
            return None
    (marker,) = cast.directory.glob(f"{answer}-*")
    _, pid, session_id = marker.name.split("-")
    marker.unlink()
    session = cast.store.session(session_id)
    soon(lambda: (holder := session.status().turn_holder) and not holder.endswith(f":{pid}"))
    return int(pid)


@fault("agents")
def freeze_agent_in_a_tool(cast, random):
    if pid := _stall_a_tool(cast, "stall", "stalled"):
        os.kill(pid, signal.SIGCONT)
    return pid


@fault("talkers")
def kill_talker(cast, random):
    cast.replace(random.choice(cast.talkers))
    return True


@fault("talkers")
def freeze_talker(cast, random):
    return _freeze(random.choice(cast.talkers), random.uniform(0.2, 2) * cast.settings["turn_ttl"])


@fault("talkers")
def kill_talker_in_a_tool(cast, random):
    """One that has been approved."""
    if pid := _stall_a_tool(cast, "stall-refund", "refunding"):
        cast.replace(next(talker for talker in cast.talkers if talker.pid == pid))
    return pid


@fault("talkers")
def freeze_talker_in_a_tool(cast, random):
    if pid := _stall_a_tool(cast, "stall-refund", "refunding"):
        os.kill(pid, signal.SIGCONT)
    return pid


@fault("watchers")
def kill_watcher(cast, random):
    cast.replace(random.choice(cast.watchers))
    return True


@fault("watchers")
def freeze_watcher(cast, random):
    return _freeze(random.choice(cast.watchers), random.uniform(0.2, 3))


def _copy_an_agent(cast, way):
    """An agent copies itself. The copy makes calls with the store that it has inherited, and ends."""
    copier = Copier(cast.directory)
    copier.ask(way)
    if not soon(copier.pid) and copier.withdraw():
        return False
    pid = soon(copier.pid, _COPY_SECONDS)
    assert pid, "an agent took the request for a copy, and made none"
    try:
        # One that never gets as far as its first line has hung in CPython, which is no fault of memstore's.
        born = soon(lambda: copier.has("born"))
        if born and not soon(lambda: copier.has("ended"), _COPY_SECONDS):
            cast.complaints.append(f"a copy ({way}) hung or crashed; its stack is in its agent's log")
    finally:
        if not copier.has("ended"):
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGABRT)
    return born


@fault("agents")
def fork_agent(cast, random):
    return _copy_an_agent(cast, "python")


@fault("agents")
def fork_agent_in_a_turn(cast, random):
    return _copy_an_agent(cast, "in a turn")


@fault("agents")
def fork_agent_in_c(cast, random):
    return _copy_an_agent(cast, "c")


@fault("agents")
def snapshot_agent(cast, random):
    return _copy_an_agent(cast, "snapshot")


def freeze_a_caller(cast, provoke=lambda: None):
    """Freeze a worker between calling the model and committing. Gives it and its session, or None."""
    caught = []

    def ambush(name, session_id):
        if worker := cast.worker_named(name):
            worker.send_signal(signal.SIGSTOP)
        caught.append(worker and (worker, cast.store.session(session_id)))

    cast.model.ambushes.append(ambush)
    provoke()
    if not soon(lambda: caught):
        with contextlib.suppress(ValueError):  # Unless it has been sprung just now.
            cast.model.ambushes.remove(ambush)
            return None
    return soon(lambda: caught)[0]


@fault("workers")
def kill_worker(cast, random):
    caught = random.random() < 0.7 and freeze_a_caller(cast)
    cast.replace(caught[0] if caught else random.choice(cast.workers))
    return True


@fault("workers")
def freeze_worker(cast, random):
    return _freeze(random.choice(cast.workers), random.uniform(0.2, 2) * cast.settings["lock_ttl"])


@fault("workers")
def freeze_worker_before_its_commit(cast, random):
    """Until another process has summarised the same range."""
    if not (caught := freeze_a_caller(cast)):
        return False
    worker, session = caught
    before = soon(session.status)
    soon(lambda: before is None or session.status().compacted > before.compacted)
    worker.send_signal(signal.SIGCONT)
    return True


@fault("archivers", needs="archive")
def kill_archiver_in_a_swap(cast, random):
    return cast.go_round("swap")


@fault("archivers", needs="archive")
def kill_archiver_in_a_rewrite(cast, random):
    """That of an object which has a redacted message."""
    return cast.go_round("rewrite")


@fault("archivers", needs="archive")
def kill_archiver_in_a_wake_up(cast, random):
    return cast.go_round("wake-up")


@fault("archivers", needs="archive")
def overtake_archiver(cast, random):
    """At each step it waits for an append, an undo and a redaction, each in a try of its own."""
    return cast.go_round("race")


def _take_the_archive_down(cast, random, stand_in):
    cast.storage.mount(stand_in)
    time.sleep(random.uniform(0.5, 2))
    cast.storage.mount(cast.storage.volume)
    return True


@fault("storage", needs="archive")
def break_archive(cast, random):
    """Every use of it fails."""
    (file := cast.directory / "no-folder").touch()
    return _take_the_archive_down(cast, random, file)


@fault("storage", needs="archive")
def unmount_archive(cast, random):
    """An empty folder is in its place."""
    (folder := cast.directory / "mount-point").mkdir(exist_ok=True)
    return _take_the_archive_down(cast, random, folder)


@fault("storage", needs="key")
def rotate_key(cast, random):
    """Every process has both keys, and `memstore rekey` moves all data keys to the other one."""
    cast.storage.keys.reverse()
    rekey = cast.command("rekey", "--yes", "--json", encryption_keys=cast.storage.keys)
    figures = next((json.loads(line) for line in rekey.output.splitlines() if line.startswith("{")), {})
    if figures.get("failed") or "Traceback" in rekey.output:
        cast.complaints.append(f"rekey failed: {rekey.output[-1500:]}")
    return figures.get("wrapped")


@fault("network")
def lose_replies(cast, random):
    lost = cast.directory / "lost"
    lost.touch()
    before, wanted = lost.stat().st_size, random.uniform(1, 2) * max(20, cast.plan.round_calls / 50)
    (cast.directory / "lossy").touch()
    soon(lambda: lost.stat().st_size >= before + wanted)
    (cast.directory / "lossy").unlink()
    return lost.stat().st_size > before


def _on_primaries(cast, *command):
    answers = []
    for server in cast.stage.primaries():
        with server.client() as client:
            answers.append(client.execute_command(*command))
    return answers


@fault("redis")
def cut_connections(cast, random):
    return any(_on_primaries(cast, "CLIENT", "KILL", "TYPE", "normal"))


@fault("redis")
def cut_subscriptions(cast, random):
    return any(_on_primaries(cast, "CLIENT", "KILL", "TYPE", "pubsub"))


@fault("redis")
def restart_redis(cast, random):
    """SIGKILL, and a start from the append-only file."""
    cast.stage.restart(random)
    return True


@fault("redis")
def flush_scripts(cast, random):
    return _on_primaries(cast, "SCRIPT", "FLUSH")


@fault("redis")
def fill_memory(cast, random):
    """Far over the limit, or just at it, where some writes get through."""
    with random.choice(cast.stage.primaries()).client() as client:

        def refused():
            return client.info("errorstats").get("errorstat_OOM", {}).get("count", 0)

        before = refused()
        client.config_set("maxmemory", random.choice((1, client.info("memory")["used_memory"])))
        time.sleep(random.uniform(0.2, 0.8))
        if not (hit := refused() > before):
            client.config_set("maxmemory", 1)
            hit = soon(lambda: refused() > before, 3)
        client.config_set("maxmemory", 0)
    return hit


@fault("redis")
def wipe_queue_and_due_set(cast, random):
    with cast.stage.primaries()[-1].client() as queue, cast.stage.client() as client:
        jobs = queue.keys("rq:*")
        return (queue.delete(*jobs) if jobs else 0) + client.delete("memstore:due")


@fault("redis", only_on=("sentinel", "cluster"))
def fail_over(cast, random):
    cast.stage.fail_over(random)
    return True


@fault("redis", only_on=("sentinel",))
def fail_over_and_return_as_primary(cast, random):
    cast.stage.fail_over(random, returns_as_primary=True)
    return True


@fault("redis", only_on=("sentinel", "cluster"))
def split_brain(cast, random):
    cast.stage.split_brain(random)
    return True


@fault("redis", only_on=("cluster",))
def move_slot(cast, random):
    """A session's, with a pause while its keys are on two nodes; sometimes the due set's or the owner's."""
    pause = random.uniform(0.1, 0.6)
    cast.stage.move_slot(f"{{{random.choice(cast.plan.session_ids)}}}", lambda: time.sleep(pause))
    if random.random() < 0.3:
        cast.stage.move_slot(random.choice(("memstore:due", f"{{{chat.OWNER}}}")))
    return True


def _spoil(cast, random, *replies, meanwhile=None):
    cast.model.spoiled.clear()
    cast.model.bad_replies = replies
    hit = cast.model.spoiled.wait(PATIENCE)
    time.sleep(random.uniform(0, 0.6))
    if hit and meanwhile:
        meanwhile()
    cast.model.bad_replies = ()
    return hit


@fault("model")
def model_429(cast, random):
    return _spoil(cast, random, Reply(status=429, retry_after=1))


@fault("model")
def model_529(cast, random):
    return _spoil(cast, random, Reply(status=529))


@fault("model")
def model_hangs(cast, random):
    return _spoil(cast, random, Reply("Too late.", delay=model.TIMEOUT * 20))


@fault("model")
def model_nonsense(cast, random):
    return _spoil(cast, random, *model.NONSENSE)


@fault("model")
def model_stays_broken(cast, random):
    """For long enough that retries without a pause would be a runaway."""
    (seconds, most), before = runaway_limit(cast.settings), len(cast.model.calls)

    def has_run_away():
        return any(n > most for n in Counter(call.session for call in cast.model.calls[before:]).values())

    return _spoil(cast, random, Reply(" \n"), meanwhile=lambda: soon(has_run_away, seconds))

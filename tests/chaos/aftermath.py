"""What is tried on a run's archive and keys once its faults are over. Each check yields violations."""

import json
import random

from redis.client import NEVER_DECODE

from chaos.archiver import QUIET_SESSION, stepping
from chaos.patience import soon
from memstore import IncompatibleData, MemStore
from support.servers import RedisServer

_OF_STORAGE = ("archive", "encryption", "erasure", "left-over")


def let_the_litter_go(cast, client, ids):
    def is_clean():
        patches = (field for id in ids for field in client.hkeys(f"memstore:{{{id}}}:patches"))
        return not client.zcard("memstore:litter") and not any(field[0] == "!" for field in patches)

    if not soon(is_clean, 10 * cast.settings["lock_ttl"] + 45):
        yield "left over: all: the workers did not clear the litter, or did not finish a redaction"


def ask_the_doctor(cast):
    doctor = cast.command("doctor", "--json")
    findings = [json.loads(line) for line in doctor.output.splitlines() if line.startswith("{")]
    if doctor.returncode or not findings:
        yield f"doctor: all: it ended with {doctor.returncode}; see {doctor.log}"
    for finding in findings:
        if finding["level"] == "problem" or (
            finding["level"] == "warning" and finding["check"] in _OF_STORAGE
        ):
            yield f"doctor: all: {finding}"


def left_over(cast, sessions):
    own = (stored.objects + stored.summary_objects for stored in sessions.values())
    for path in sorted(cast.storage.objects().difference(*own)):
        yield f"left over: all: no session has {path}"


def harm_objects(cast, sessions):
    """One of each session's is removed, emptied, cut and changed in turn, and then put back."""
    dice = random.Random(cast.plan.seed)
    for id, stored in sessions.items():
        if not stored.needed_objects or stored.damage:
            continue
        cast.store.session(id).archive()
        path = cast.storage.volume / dice.choice(stored.needed_objects)
        data = path.read_bytes()
        harms = {
            "missing": None,
            "empty": b"",
            "cut": data[:-9],
            "changed": data[:-1] + bytes([data[-1] ^ 1]),
        }
        for harm, left in harms.items():
            path.unlink() if left is None else path.write_bytes(left)
            try:
                with MemStore(cast.stage.url, **cast.settings) as store:
                    said = f"{len(list(store.session(id).history(retracted=True)))} entries"
            except IncompatibleData as error:
                said = str(error)
            if path.name not in said:
                yield f"not named: {id}: with {path.name} {harm}, its history gave {said}"
        path.write_bytes(data)


def _back_up_in_a_swap(cast):
    """The backup has a record of an object as litter, though that then becomes the only copy of a message."""
    backup, session = {}, cast.store.session(QUIET_SESSION)

    def back_up(step, within, effect):
        if "archive_swap" in within and not backup:
            with cast.stage.client() as client:
                for key in client.scan_iter("memstore:*"):
                    backup[key] = client.execute_command("DUMP", key, **{NEVER_DECODE: True})

    session.append("This is archived after the backup.")
    with stepping(cast.store, back_up):
        session.archive()
    assert backup.get("memstore:litter"), "the backup has no record of the swap"
    return backup


def mislead_workers(cast):
    """A worker gets the archive with an empty Redis, and another with a restored one."""
    backup = _back_up_in_a_swap(cast)
    for name, keys in (("empty", {}), ("restored", backup)):
        objects = cast.storage.objects()
        (directory := cast.directory / f"{name}-redis").mkdir()
        with RedisServer(directory) as server, server.client() as client:
            for key, value in keys.items():
                if value:
                    client.restore(key, 0, value)
            for member in client.zrange("memstore:litter", 0, -1):
                client.zadd("memstore:litter", {member: 1})
            elsewhere = {"redis_url": server.url, "queue_url": server.url, "min_replicas": 0}
            worker = cast.command("worker", "--burst", **elsewhere)
        if worker.returncode:
            yield f"process: all: the worker on the {name} Redis ended with {worker.returncode}: {worker.log}"
        for path in sorted(objects - cast.storage.objects()):
            yield f"removed: all: a worker on the {name} Redis removed {path}"

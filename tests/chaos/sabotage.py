"""What is changed inside a process: replies that get lost, and safeguards taken out."""

import itertools
import random
import secrets
import sys
from functools import partial
from importlib.resources import files

import redis.asyncio.connection
import redis.connection

from memstore._redis import loader, writers
from memstore._turns.tool_loop import ToolLoop
from memstore._turns.tools import Toolkit

_LOSS = 0.1


def take_out(safeguard):
    MUTATIONS[safeguard]()


def sweep_often():
    """Only the sweep finds what to archive."""
    from memstore_workers import _sweeper

    assert _sweeper._REST_AFTER_PASS
    _sweeper._REST_AFTER_PASS = 0.2


def _count_nonces():
    """Processes that start apart still differ, but a copy goes on from its original's count."""
    real, start, numbers = writers.new_nonce, secrets.token_hex(4), itertools.count()
    for name, module in list(sys.modules.items()):
        if name.startswith("memstore") and getattr(module, "new_nonce", None) is real:
            module.new_nonce = lambda: f"{start}{next(numbers)}"


def _skip(kind, step):
    """Make one of a class's operations do nothing."""

    def nothing(*arguments, **options):
        yield from ()
        return []

    getattr(kind, step)  # It must be there.
    setattr(kind, step, nothing)


def replace_lua(replacements):
    read = loader.read_file
    lua = "".join(path.read_text() for path in (files("memstore._redis") / "lua").rglob("*.lua"))
    if missing := [pattern for pattern in replacements if pattern not in lua]:
        raise LookupError(f"the Lua no longer holds {missing}; update MUTATIONS in {__name__}")

    def mutated(*arguments):
        source = read(*arguments)
        for pattern, replacement in replacements.items():
            source = source.replace(pattern, replacement)
        return source

    loader.read_file = mutated
    loader.load_script.cache_clear()


# For each safeguard, what takes it out.
MUTATIONS = {
    "commit-fence": partial(
        replace_lua, {"return {'lock_lost'}": "", "number('folded') ~= A.start": "false"}
    ),
    "turn-fence": partial(replace_lua, {"return {'turn_lost'}": ""}),
    "operation-ids": partial(replace_lua, {"'HGET', K.ops, writer": "'HGET', K.ops, 'nobody'"}),
    "fresh-nonces": _count_nonces,
    "cooldown": partial(replace_lua, {"number('cooldown_until') > now": "false"}),
    "holding-calls": partial(_skip, Toolkit, "to_hold"),
    "start-mark": partial(replace_lua, {"put_call(A.call, seq, index, 'started', '')": ""}),
    "first-decision": partial(replace_lua, {"return {'decided', A.call, stage}": "return {'ok', 0}"}),
    "keeping-text": partial(_skip, ToolLoop, "keep_what_was_shown"),
    "live-offset": partial(replace_lua, {"id == A.live and A.pieces + 1 or 1": "1"}),
    "watch-position": partial(replace_lua, {"math.min(A.position or count, count)": "count"}),
    "swap-fence": partial(replace_lua, {"stamp_of_log() ~= A.stamp or now >= A.deadline or ": ""}),
    "telling-owners": partial(replace_lua, {"has_spent = true": ""}),
}


def lose_replies(directory):
    """While the file `lossy` exists, some replies are thrown away on arrival and their connection cut.

    A proxy could not do this for every topology, as Sentinel and Cluster give out the servers' own
    addresses. Each loss adds a byte to the file `lost`.
    """
    blocking, asynchronous = redis.connection.AbstractConnection, redis.asyncio.connection.AbstractConnection
    read, read_async = blocking.read_response, asynchronous.read_response

    def is_lost():
        if random.random() >= _LOSS or not (directory / "lossy").exists():
            return False
        with (directory / "lost").open("ab") as count:
            return count.write(b".")

    def read_response(self, *arguments, **options):
        reply = read(self, *arguments, **options)
        if is_lost():
            self.disconnect()
            raise redis.ConnectionError("Connection closed by server.")
        return reply

    async def read_response_async(self, *arguments, **options):
        reply = await read_async(self, *arguments, **options)
        if is_lost():
            await self.disconnect()
            raise redis.ConnectionError("Connection closed by server.")
        return reply

    blocking.read_response, asynchronous.read_response = read_response, read_response_async

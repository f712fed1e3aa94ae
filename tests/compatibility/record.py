"""Records what this version stores, for every later one to open.

Run `PYTHONPATH=tests python -m compatibility.record` once for each new format, and never again for one
that was released. The dump is a list of Redis commands,
since an RDB file loads only in the server that wrote it, or a newer one.
"""

import asyncio
import base64
import contextlib
import json
import socket
import tempfile
import threading
from pathlib import Path

import redis

from memstore import AsyncMemStore, MemStore, Policy, TurnBusy
from memstore._redis import scripts
from memstore._redis.state import FORMAT
from memstore._sessions.staging import StagedList
from memstore.integrations.claude_agent_sdk import SessionStore
from memstore.integrations.openai_agents import Session as OpenAISession
from memstore.testing import Reply, StandIn
from memstore_workers._rq import enqueue, open_queue
from support.messages import call, chat, thinking
from support.servers import RedisServer
from support.waiting import wait_until

TEAM = "команда {1}"
POLICY = Policy(context_tokens=4000, keep_recent=2, ttl=5e9)
TOOLS = [{"name": "look", "input_schema": {"type": "object"}}]
OPENAI_ITEMS = [
    {"role": "user", "content": "Weather?"},
    {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "c2VjcmV0"},
    {"type": "function_call", "call_id": "c1", "name": "weather", "arguments": "{}"},
    {"type": "function_call_output", "call_id": "c1", "output": "Rain"},
]
CLAUDE_KEY = {"project_key": "shop", "session_id": "one"}
CLAUDE_ENTRIES = [{"type": "user", "uuid": "u1", "message": {"role": "user", "content": "Hello"}}]


def write_team(store):
    planner, critic = (store.session(TEAM, agent=name, policy=POLICY) for name in ("planner", "critic"))
    planner.append("Где заказ PX-4471?", key="opening")
    planner.append(*chat(6))
    planner.append("My card is 4111.")
    planner.redact(13)
    planner.compact(lambda request: "They asked about crates.")
    planner.append("Never mind.")
    planner.rewind(14)
    planner.pin("rule", "Answer in Russian.")
    planner.remind("Be brief.")

    critic.mailbox.send("planner", {"verdict": "redo"}, key="review")
    planner.mailbox.deliver()
    planner.mailbox.send("critic", "Never read")
    critic.mailbox.receive()
    wait_until(lambda: not critic.mailbox.receive() and critic.mailbox.dead_letters(), "a dead letter")
    planner.mailbox.send("critic", "Held")
    critic.mailbox.receive()
    planner.mailbox.send("critic", "Waiting")
    planner.mailbox.broadcast("Stop", kind="shutdown")

    with StandIn() as model, planner.turn("Look it up.", key="request-1") as turn:
        model.script(
            Reply([thinking(), call("toolu_1")]), Reply([thinking(), {"type": "text", "text": "Нашёл."}])
        )
        for _ in range(2):
            turn.append(model.client().messages.create(model="m", max_tokens=99, **turn.context(tools=TOOLS)))
            for open_call in turn.open_calls:
                turn.add_result(open_call["id"], "In Oslo")
    return planner


async def write_frameworks(url):
    async with AsyncMemStore(url) as store:
        await OpenAISession(store.session("openai")).add_items(OPENAI_ITEMS)
        await SessionStore(store).append(CLAUDE_KEY, CLAUDE_ENTRIES)
        await SessionStore(store).list_session_summaries("shop")


@contextlib.contextmanager
def work_under_way(store, db):
    """A session with a job queued, its lock and turn held, a waiter, and a copy on its way."""
    busy = store.session("busy", policy=Policy(context_tokens=2000), origin="subagent")
    busy.append(*chat(20))
    enqueue(open_queue(db, "memstore"), ["busy"])
    store._driver.run(scripts.compact_begin(busy._handle, holder="host:1 a", ms=60_000, manual=False))
    store._driver.run(StagedList(store.session("copy")._handle, "messages").extend([b"{}"]))

    def wait():
        with contextlib.suppress(TurnBusy), busy.turn(wait=2):
            pass

    with busy.turn():
        waiter = threading.Thread(target=wait)
        waiter.start()
        wait_until(lambda: db.exists("memstore:{busy}:waiters"), "the waiter")
        db.rpush("memstore:{busy}:wake:gone", 1)
        db.expire("memstore:{busy}:wake:gone", 5)
        yield
    waiter.join()


def commands_for(db, key):
    kind = db.type(key).decode()
    if kind == "string":
        yield "SET", key, db.get(key)
    elif kind == "list":
        yield from (("RPUSH", key, item) for item in db.lrange(key, 0, -1))
    elif kind == "set":
        yield "SADD", key, *db.smembers(key)
    elif kind == "hash":
        yield "HSET", key, *(part for pair in db.hgetall(key).items() for part in pair)
    elif kind == "zset":
        yield from (("ZADD", key, score, member) for member, score in db.zrange(key, 0, -1, withscores=True))
    else:
        for id, fields in db.xrange(key):
            yield "XADD", key, id, *(part for pair in fields.items() for part in pair)
        for group in db.xinfo_groups(key):
            yield "XGROUP", "CREATE", key, group["name"], group["last-delivered-id"], "MKSTREAM"
            for held in db.xpending_range(key, group["name"], "-", "+", 100):
                claim = (
                    held["consumer"],
                    0,
                    held["message_id"],
                    "TIME",
                    1,
                    "RETRYCOUNT",
                    held["times_delivered"],
                )
                yield "XCLAIM", key, group["name"], *claim, "FORCE"
    if (left := db.pttl(key)) > 0:
        yield ("PEXPIREAT", key, db.pexpiretime(key)) if left > 10**9 else ("PEXPIRE", key, left)


def as_json(part):
    try:
        return part.decode() if isinstance(part, bytes) else part
    except UnicodeDecodeError:  # RQ compresses its jobs.
        return {"base64": base64.b64encode(part).decode()}


def main():
    socket.gethostname = lambda: "host"  # Leases name their holder.
    folder = Path(__file__).with_name(f"format-{FORMAT}")
    folder.mkdir()
    with (
        tempfile.TemporaryDirectory() as directory,
        RedisServer(directory) as server,
        MemStore(server.url, mail_tries=1, mail_ttl=0.05) as store,
        redis.Redis.from_url(server.url) as db,
    ):
        write_team(store).export(folder / "export.jsonl")
        asyncio.run(write_frameworks(server.url))
        with work_under_way(store, db):
            commands = [command for key in sorted(db.scan_iter()) for command in commands_for(db, key)]
    lines = [json.dumps([*map(as_json, command)], ensure_ascii=False) + "\n" for command in commands]
    (folder / "dump.jsonl").write_text("".join(lines), encoding="utf-8")


if __name__ == "__main__":
    main()

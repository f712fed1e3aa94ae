"""Counts the messages that survive when one process appends while another compacts.

It compares memstore's session with the OpenAI Agents SDK's RedisSession inside its compaction session.
It needs the `openai-agents` extra.
"""

import asyncio
import json
import subprocess
import sys
from typing import Any

from _common import throwaway_server
from agents import OpenAIResponsesCompactionSession, set_tracing_disabled
from agents.extensions.memory import RedisSession
from openai import AsyncOpenAI

from memstore import AsyncMemStore
from memstore.integrations.openai_agents import Session
from memstore.testing._http import Exchange, Listener

LATE = [{"role": "user", "content": f"late {number}"} for number in range(10)]
SUMMARY = "They spoke of crates."


def history(length: int) -> list[Any]:
    words = "The crates were weighed, sealed and moved to the loading bay before noon. " * 3
    return [{"role": ("user", "assistant")[n % 2], "content": f"{n}: {words}"} for n in range(length)]


def open_session(kind: str, url: str, name: str) -> Any:
    if kind == "memstore":
        return Session(AsyncMemStore(url).session(name))
    return RedisSession.from_url(name, url=url)


async def append_late(kind: str, url: str) -> None:
    session = open_session(kind, url, "race")
    for item in LATE:
        await session.add_items([item])


async def race(kind: str, url: str) -> int:
    """The other process runs while the summary is being written, as it could during any model call."""

    def summarise(request: object) -> str:
        subprocess.run([sys.executable, __file__, kind, url], check=True)
        return SUMMARY

    def answer(exchange: Exchange, body: bytes) -> None:
        output = [{"type": "compaction", "id": "cmp_1", "encrypted_content": summarise(body)}]
        exchange.send_json(200, {"id": "resp_1", "object": "response.compaction", "output": output})

    session = open_session(kind, url, "race")
    await session.add_items(history(60))
    if kind == "memstore":
        await AsyncMemStore(url).session("race").compact(summarise)
    else:
        api = Listener(answer)
        client = AsyncOpenAI(base_url=f"http://127.0.0.1:{api.server_address[1]}", api_key="stand-in")
        compacting = OpenAIResponsesCompactionSession("race", session, client=client, compaction_mode="input")
        await compacting.run_compaction({"force": True})
        api.close()
    items = await session.get_items()
    if SUMMARY not in json.dumps(items):
        raise SystemExit(f"{kind} did not compact")
    return sum(item in items for item in LATE)


async def main() -> None:
    with throwaway_server() as url:
        for kind in ("memstore", "sdk"):
            print(f"{kind}: {await race(kind, url)} of {len(LATE)} messages survived")


if __name__ == "__main__":
    set_tracing_disabled(True)
    asyncio.run(append_late(*sys.argv[1:]) if sys.argv[1:] else main())

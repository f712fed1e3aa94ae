"""One agent process: `WAY SESSION NAME TURNS PAUSE`. It starts when its input is closed."""

import asyncio
import os
import random
import sys
import time
from collections.abc import Iterator

from benchmarks.suite.race.ledger import TOOL_SECONDS, labelled, labels
from memstore import MemStore, Policy

POLICY = Policy(context_tokens=16_000, compact_at_tokens=4_000, cooldown=0)
OURS, AUTOMATIC, MANUAL = "memstore", "openai-agents, automatic", "openai-agents, `run_compaction`"
_MANUAL_EVERY = 8  # Turns.


def _turns(name: str, number: int, pause: float) -> Iterator[str]:
    print("ready")
    sys.stdin.read()
    chance = random.Random(name)
    for index in range(number):
        time.sleep(chance.uniform(0, pause))  # The user thinks, so agents do not march in step.
        yield f"{name}-{index}"
        print("acknowledged", *(f"MSG-{name}-{index}-{part}" for part in "qcra"))


def with_memstore(session_id: str, turns: Iterator[str]) -> None:
    """With plain appends and no turn lease, so that the agents overlap as the other library's do."""
    session = MemStore().session(session_id, policy=POLICY)
    for turn in turns:
        session.append(labelled(turn, "q"))
        session.context()
        call = {"type": "tool_use", "id": turn, "name": "look_up", "input": {"query": labelled(turn, "c")}}
        session.append({"role": "assistant", "content": [call]})
        time.sleep(TOOL_SECONDS)
        result = {"type": "tool_result", "tool_use_id": turn, "content": labelled(turn, "r")}
        session.append({"role": "user", "content": [result]})
        session.context()
        session.append(labelled(turn, "a"), role="assistant")


async def with_openai_agents(session_id: str, turns: Iterator[str], manual: bool) -> None:
    from agents import Agent, Runner, function_tool
    from agents.extensions.memory import RedisSession
    from agents.memory import OpenAIResponsesCompactionSession

    @function_tool
    async def look_up(query: str) -> str:
        """Look something up."""
        await asyncio.sleep(TOOL_SECONDS)
        return labelled(labels(query)[0].rpartition("-")[0], "r")

    agent = Agent(name="agent", tools=[look_up])
    stored = RedisSession.from_url(session_id, url=os.environ["MEMSTORE_REDIS_URL"])
    trigger = (lambda _: False) if manual else None
    session = OpenAIResponsesCompactionSession(session_id, stored, should_trigger_compaction=trigger)
    for number, turn in enumerate(turns, 1):
        await Runner.run(agent, labelled(turn, "q"), session=session)
        if manual and number % _MANUAL_EVERY == 0:
            await session.run_compaction({"force": True})
    await stored.close()


def main(way: str, session_id: str, name: str, number: str, pause: str) -> None:
    turns = _turns(name, int(number), float(pause))
    if way == OURS:
        with_memstore(session_id, turns)
    else:
        asyncio.run(with_openai_agents(session_id, turns, manual=way == MANUAL))


if __name__ == "__main__":
    main(*sys.argv[1:])

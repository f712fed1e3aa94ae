"""One agent process: `LIBRARY SESSION NAME TURNS`. It starts when its input is closed."""

import asyncio
import os
import random
import sys
import time
from collections.abc import Iterator

from benchmarks.suite.race.ledger import TOOL_SECONDS, labelled, labels
from memstore import MemStore, Policy

POLICY = Policy(context_tokens=16_000, compact_at_tokens=4_000, cooldown=0)


def _turns(name: str, number: int) -> Iterator[str]:
    print("ready")
    sys.stdin.read()
    chance = random.Random(name)
    for index in range(number):
        time.sleep(chance.uniform(0, 2 * TOOL_SECONDS))  # The user thinks, so agents do not march in step.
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


async def with_openai_agents(session_id: str, turns: Iterator[str]) -> None:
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
    session = OpenAIResponsesCompactionSession(session_id, stored)
    for turn in turns:
        await Runner.run(agent, labelled(turn, "q"), session=session)
    await stored.close()


if __name__ == "__main__":
    library, session_id, name, number = sys.argv[1:]
    if library == "memstore":
        with_memstore(session_id, _turns(name, int(number)))
    else:
        asyncio.run(with_openai_agents(session_id, _turns(name, int(number))))

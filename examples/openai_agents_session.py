"""An agent of the OpenAI Agents SDK, whose session any number of processes can take turns on.

    python examples/openai_agents_session.py support-7 "Where is order A-17?" "And when does it arrive?"

It needs the `openai-agents` extra, OPENAI_API_KEY, and a Redis (MEMSTORE_REDIS_URL, or `memstore up`).
"""

import argparse
import asyncio

from agents import Agent, Runner, function_tool

from memstore import AsyncMemStore
from memstore.integrations.openai_agents import Session


@function_tool
def order_status(order_id: str) -> str:
    """Say where an order is."""
    return f"Order {order_id} shipped on Monday."


async def main(session_id: str, questions: list[str]) -> None:
    agent = Agent("support", instructions="You are a support agent.", tools=[order_status])
    async with AsyncMemStore() as store:
        session = Session(store.session(session_id, context_tokens=20_000))
        for question in questions:
            async with session.turn(wait=300):
                result = await Runner.run(agent, question, session=session)
            print(result.final_output)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Ask a support agent questions.")
    parser.add_argument("session")
    parser.add_argument("questions", nargs="+")
    given = parser.parse_args()
    asyncio.run(main(given.session, given.questions))

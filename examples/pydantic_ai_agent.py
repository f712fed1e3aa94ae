"""A Pydantic AI agent whose conversation any number of processes can carry on.

    python examples/pydantic_ai_agent.py support-7 "Where is order A-17?" "When did it ship?"
    python examples/pydantic_ai_agent.py support-7 "Which order did I ask about?"

It needs the `pydantic-ai` extra, ANTHROPIC_API_KEY, and a Redis (MEMSTORE_REDIS_URL, or `memstore up`).
"""

import argparse
import asyncio

from pydantic_ai import Agent, UsageLimits
from pydantic_ai.conversation import Conversation

from memstore import AsyncMemStore
from memstore.integrations.pydantic_ai import ConversationStore


def order_status(order_id: str) -> str:
    """Say where an order is."""
    return f"Order {order_id} shipped on Monday."


async def main(id: str, questions: list[str]) -> None:
    async with AsyncMemStore() as store:
        conversations = ConversationStore(store)
        agent = Agent(
            "anthropic:claude-haiku-5-5",
            instructions="You are a support agent.",
            tools=[order_status],
            capabilities=[conversations.context()],
        )
        for question in questions:
            async with store.session(id).turn():  # Other processes wait, so that no save conflicts.
                conversation = await conversations.load(id, limit=10) or Conversation(conversation_id=id)
                # Pydantic AI's limit counts the whole conversation's requests.
                limits = UsageLimits(request_limit=conversation.usage.requests + 50)
                result = await agent.run(question, conversation=conversation, usage_limits=limits)
                await conversations.save(result)
            print(result.output)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Ask a support agent some questions.")
    parser.add_argument("session")
    parser.add_argument("questions", nargs="+")
    given = parser.parse_args()
    asyncio.run(main(given.session, given.questions))

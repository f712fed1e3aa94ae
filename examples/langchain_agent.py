"""A LangChain agent with no checkpointer, that remembers from one process to the next.

    python examples/langchain_agent.py support-7 "Where is order A-17?"
    python examples/langchain_agent.py support-7 "Which order did I ask about?"

It needs the `langchain` extra, langchain-anthropic, ANTHROPIC_API_KEY, and a Redis (MEMSTORE_REDIS_URL,
or `memstore up`).
"""

import argparse

from langchain.agents import create_agent
from langchain_anthropic.middleware import AnthropicPromptCachingMiddleware
from langchain_core.messages import HumanMessage

from memstore import MemStore
from memstore.integrations.langchain import MemStoreMiddleware


def order_status(order_id: str) -> str:
    """Say where an order is."""
    return f"Order {order_id} shipped on Monday."


def main(thread: str, question: str) -> None:
    with MemStore() as store:
        agent = create_agent(
            "anthropic:claude-haiku-5-5",
            tools=[order_status],
            system_prompt="You are a support agent.",
            middleware=[MemStoreMiddleware(store), AnthropicPromptCachingMiddleware()],
        )
        with store.session(thread).turn():  # Other processes wait until this run is over.
            state = agent.invoke(
                {"messages": [HumanMessage(question)]}, {"configurable": {"thread_id": thread}}
            )
    print(state["messages"][-1].text)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Ask a support agent a question.")
    parser.add_argument("session")
    parser.add_argument("question")
    given = parser.parse_args()
    main(given.session, given.question)

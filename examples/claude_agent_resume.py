"""Carries on a project's newest Claude Agent SDK session, on whichever machine it is run.

    python examples/claude_agent_resume.py "My order is A-17."
    python examples/claude_agent_resume.py "Which order is mine?"

The project is the working directory. It needs the `claude-agent-sdk` extra, ANTHROPIC_API_KEY, and a
Redis (MEMSTORE_REDIS_URL, or `memstore up`).
"""

import argparse
import asyncio

from claude_agent_sdk import ClaudeAgentOptions, ResultMessage, list_sessions_from_store, query

from memstore import AsyncMemStore
from memstore.integrations.claude_agent_sdk import SessionStore


async def main(prompt: str) -> None:
    async with AsyncMemStore() as store:
        transcripts = SessionStore(store)
        earlier = await list_sessions_from_store(transcripts, limit=1)
        options = ClaudeAgentOptions(
            model="claude-haiku-5-5",
            system_prompt="You are a support agent.",
            tools=[],
            setting_sources=[],
            session_store=transcripts,
            resume=earlier[0].session_id if earlier else None,
        )
        async for message in query(prompt=prompt, options=options):
            if isinstance(message, ResultMessage):
                print(message.result)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Say something in the project's newest session.")
    parser.add_argument("prompt")
    asyncio.run(main(parser.parse_args().prompt))

"""Searches every recent session through `memstore mcp`, as an MCP host would.

    python examples/mcp_search.py "order A-17"

It needs the `mcp` extra and a Redis (MEMSTORE_REDIS_URL, or `memstore up`).
"""

import argparse
import asyncio
import json
import os
import sys
from typing import Any

from mcp import Client, StdioServerParameters
from mcp.types import TextContent


async def ask(client: Client, tool: str, **arguments: Any) -> Any:
    result = await client.call_tool(tool, arguments)
    text = "".join(part.text for part in result.content if isinstance(part, TextContent))
    if result.is_error:
        raise RuntimeError(text)
    return json.loads(text)


async def main(query: str) -> None:
    # A host passes on only the variables that it is told to.
    settings = {name: value for name, value in os.environ.items() if name.startswith("MEMSTORE_")}
    server = StdioServerParameters(command=sys.executable, args=["-m", "memstore", "mcp"], env=settings)
    async with Client(server) as client:
        for session in (await ask(client, "list_sessions"))["sessions"]:
            for hit in (await ask(client, "search_session", session=session["id"], query=query))["hits"]:
                print(f"{session['id']!r} {hit['seq']}: {hit['text']!r}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Search the newest sessions.")
    parser.add_argument("query")
    asyncio.run(main(parser.parse_args().query))

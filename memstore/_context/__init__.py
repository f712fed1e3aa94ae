"""Builds a context from stored rows. Nothing here does I/O.

A row is first cleaned by itself (`clean`), giving an `Item`. The `window` holds the newest items and
proposes cuts. `parts` puts the opening, pins and summary before the cut. A `Draft` then mends what
depends on neighbours (`call_ids`, `tool_results`, `server_tools`, `order`) and binds thinking.
"""

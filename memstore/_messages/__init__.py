"""One message: checking it, reading its blocks and text, and measuring it. Nothing here does I/O."""

"""What to summarise and what to accept as a summary. Nothing here does I/O."""

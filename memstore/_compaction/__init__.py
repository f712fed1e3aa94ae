"""What to summarise and what to accept as a summary."""

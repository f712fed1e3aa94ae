"""Taking a session's turn, and running a model's tools inside it."""

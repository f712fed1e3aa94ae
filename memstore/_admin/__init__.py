"""What the operator's commands read. Nothing here changes a session."""

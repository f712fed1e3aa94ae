"""Other providers' messages as Anthropic's, which the log and the context builder hold, and back."""

"""Other providers' messages as Anthropic's, and back. The log and the context builder know only Anthropic's."""

"""Adapters for agent frameworks, on the public API alone. Each needs the extra of its name."""

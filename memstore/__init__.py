"""Shared conversation memory for LLM agents, on Redis."""

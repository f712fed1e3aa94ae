"""A session store for the Claude Agent SDK. It needs the `claude-agent-sdk` extra."""

from memstore.integrations._extras import require_extra

require_extra("claude-agent-sdk", "claude_agent_sdk")

from memstore.integrations.claude_agent_sdk._store import SessionStore  # noqa: E402

__all__ = ["SessionStore"]

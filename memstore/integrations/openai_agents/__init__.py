"""A session for the OpenAI Agents SDK. It needs the `openai-agents` extra."""

from memstore.integrations._extras import require_extra

require_extra("openai-agents", "agents")

from memstore.integrations.openai_agents._session import Session  # noqa: E402

__all__ = ["Session"]

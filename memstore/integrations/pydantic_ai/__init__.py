"""A conversation store for Pydantic AI. It needs the `pydantic-ai` extra."""

from memstore.integrations._extras import require_extra

require_extra("pydantic-ai", "pydantic_ai")

from memstore.integrations.pydantic_ai._store import ConversationStore  # noqa: E402

__all__ = ["ConversationStore"]

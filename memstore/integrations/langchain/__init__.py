"""Middleware for LangChain's agents. It needs the `langchain` extra."""

from memstore.integrations._extras import require_extra

require_extra("langchain", "langchain")

from memstore.integrations.langchain._middleware import MemStoreMiddleware  # noqa: E402

__all__ = ["MemStoreMiddleware"]

import os

import pytest

from memstore import AsyncMemStore

_FRAMEWORKS = ("OPENAI_", "CLAUDE", "LANGCHAIN_", "LANGSMITH_", "OTEL_", "PYDANTIC_AI_", "LOGFIRE_")


@pytest.fixture(autouse=True)
def nothing_exported(monkeypatch):
    """No framework sees the developer's credentials, or sends a trace."""
    for name in list(os.environ):
        if name.startswith(_FRAMEWORKS):
            monkeypatch.delenv(name)
    monkeypatch.setenv("OPENAI_AGENTS_DISABLE_TRACING", "1")
    monkeypatch.setenv("LANGSMITH_TRACING", "false")
    monkeypatch.setenv("PYDANTIC_AI_NO_VERSION_CHECK", "1")


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
async def async_store(url):
    async with AsyncMemStore(url) as store:
        yield store

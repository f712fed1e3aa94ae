"""The other libraries, each used as its own documentation shows. One that is not installed is left out."""

import gc
import json
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from typing import Any

import redis.asyncio

from benchmarks.suite.contenders import AsyncContender, Bare, Contender, Ours
from benchmarks.suite.messages import Message

PACKAGES = ("openai-agents", "langchain-community", "llama-index-storage-chat-store-redis")


def _parts(message: Message) -> tuple[str, dict[str, Any]]:
    """The type of a message's one block, and the block."""
    content = message["content"]
    block = {"type": "text", "text": content} if isinstance(content, str) else content[0]
    return block["type"], block


class OpenAIAgents(AsyncContender):
    name, peer = "openai-agents", True

    def __init__(self, url: str) -> None:
        from agents.extensions.memory import RedisSession

        super().__init__(url)
        self.session_class, self.client = RedisSession, redis.asyncio.from_url(url)

    def open(self, key: str) -> None:
        self.session = self.session_class(key, redis_client=self.client)

    def native(self, message: Message) -> Any:
        kind, block = _parts(message)
        if kind == "tool_use":
            call = {"call_id": block["id"], "name": block["name"], "arguments": json.dumps(block["input"])}
            return {"type": "function_call", **call}
        if kind == "tool_result":
            return {
                "type": "function_call_output",
                "call_id": block["tool_use_id"],
                "output": block["content"],
            }
        if isinstance(message["content"], str):
            return message
        return {"role": "assistant", "content": [{"type": "output_text", "text": block["text"]}]}

    def add(self, item: Any) -> Any:
        return self.session.add_items([item])

    def fill(self, history: Sequence[Message]) -> None:
        self.loop.run_until_complete(self.session.add_items(list(map(self.native, history))))

    def read(self) -> Any:
        return self.session.get_items()

    def close(self) -> None:
        with closing(self.loop):
            self.loop.run_until_complete(self.client.aclose())


class LangChain(Contender):
    name, peer = "LangChain", True

    def __init__(self, url: str) -> None:
        from langchain_community.chat_message_histories import RedisChatMessageHistory
        from langchain_core import messages

        self.types, self.history = messages, RedisChatMessageHistory("", url=url)

    def open(self, key: str) -> None:
        self.history.session_id = key  # A new object would open a new connection, on the clock.

    def native(self, message: Message) -> Any:
        kind, block = _parts(message)
        if kind == "tool_use":
            call = {"id": block["id"], "name": block["name"], "args": block["input"]}
            return self.types.AIMessage("", tool_calls=[call])
        if kind == "tool_result":
            return self.types.ToolMessage(block["content"], tool_call_id=block["tool_use_id"])
        return (self.types.HumanMessage if message["role"] == "user" else self.types.AIMessage)(block["text"])

    def add(self, item: Any) -> Any:
        return self.history.add_message(item)

    def read(self) -> Any:
        return self.history.messages

    def close(self) -> None:
        self.history.redis_client.close()


class LlamaIndex(Contender):
    name, peer = "LlamaIndex", True

    def __init__(self, url: str) -> None:
        from llama_index.core.base.llms import types
        from llama_index.storage.chat_store.redis import RedisChatStore  # type: ignore[import-untyped]

        self.types, self.store = types, RedisChatStore(redis_url=url)

    def native(self, message: Message) -> Any:
        kind, block = _parts(message)
        if kind == "tool_use":
            call = self.types.ToolCallBlock(
                tool_call_id=block["id"], tool_name=block["name"], tool_kwargs=block["input"]
            )
            return self.types.ChatMessage(role="assistant", blocks=[call])
        if kind == "tool_result":
            answers = {"tool_call_id": block["tool_use_id"]}
            return self.types.ChatMessage(role="tool", content=block["content"], additional_kwargs=answers)
        return self.types.ChatMessage(role=message["role"], content=block["text"])

    def add(self, item: Any) -> Any:
        return self.store.add_message(self.key, item)

    def read(self) -> Any:
        return self.store.get_messages(self.key)


_PEERS: tuple[type[Contender], ...] = (OpenAIAgents, LangChain, LlamaIndex)


@contextmanager
def lineup(url: str, *variants: type[Contender]) -> Iterator[list[Contender]]:
    """memstore, its `variants`, the floor and every installed peer."""
    with ExitStack() as stack:
        kinds: list[type[Contender]] = [Ours, *variants, Bare]
        found = [stack.enter_context(closing(kind(url))) for kind in kinds]
        for peer in _PEERS:
            with suppress(ModuleNotFoundError), warnings.catch_warnings(action="ignore"):
                found.append(stack.enter_context(closing(peer(url))))
        gc.collect()
        gc.freeze()  # Or each collection would walk three frameworks' modules, on someone's clock.
        yield found

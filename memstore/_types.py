"""What callers may give, for type checkers. The values are checked at run time too."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import IO, Any, Literal, Protocol, TypeAlias, TypedDict

import redis
import redis.asyncio

from memstore._messages.validate import Translated
from memstore._policy import Policy


class Reply(Protocol):
    """A response of the anthropic SDK."""

    @property
    def role(self) -> str: ...
    @property
    def content(self) -> object: ...


class Model(Protocol):
    """Any of an SDK's objects, such as a content block or a chat completion."""

    def model_dump(self) -> Any: ...


class ToolObject(Protocol):
    """A tool of the SDK's, such as `@beta_tool` makes."""

    def to_dict(self) -> Any: ...


class ModelClient(Protocol):
    """One of the anthropic SDK's clients, or something like it."""

    @property
    def messages(self) -> Any: ...


BlockingRedis: TypeAlias = redis.Redis | redis.RedisCluster
AsyncRedis: TypeAlias = redis.asyncio.Redis | redis.asyncio.RedisCluster
Role: TypeAlias = Literal["user", "assistant", "system"]
Blocks: TypeAlias = Sequence[Mapping[str, Any] | Model]
MessageInput: TypeAlias = str | Mapping[str, Any] | Reply | Model | Blocks | Translated
System: TypeAlias = str | Blocks
Tools: TypeAlias = Iterable[Mapping[str, Any] | ToolObject]
Json: TypeAlias = str | float | bool | Mapping[str, Any] | Sequence[Any] | Model | None
File: TypeAlias = str | os.PathLike[str] | IO[bytes] | IO[str]
Cache: TypeAlias = bool | Literal["5m", "1h"]
Gate: TypeAlias = (
    Iterable[str | ToolObject | Callable[..., object]] | ToolObject | Callable[[dict[str, Any]], object]
)
RecallFrom: TypeAlias = Literal["session", "owner"]
Form: TypeAlias = Literal["full", "messages", "markdown"]


class PolicyFields(TypedDict, total=False):
    """The fields of `Policy`, as keywords."""

    context_tokens: int
    compact_at_tokens: int | None
    keep_recent: int
    ttl: float | None
    archive_after: float | None
    max_messages: int | None
    max_tool_calls: int | None
    max_result_tokens: int | None
    max_recall_tokens: int | None
    max_request_bytes: int
    system_messages: bool
    enabled: bool
    dry_run: bool
    exclude_subagents: bool
    idle_grace: float
    cooldown: float
    fail_cooldown: float
    max_retries: int
    max_summary_tokens: int | None
    chunk_tokens: int


class ServiceSettings(PolicyFields, total=False):
    """The settings as keywords, but for the two that a worker takes as arguments of its own."""

    policy: Policy
    queue_url: str | None
    sharded: bool
    sentinel_username: str | None
    sentinel_password: str | None
    min_replicas: int
    replica_timeout: float
    prefix: str
    data_dir: str | Path | None
    retry_for: float
    cache_bytes: int
    archive_url: str | None
    encryption_keys: list[str]
    lock_ttl: float
    turn_ttl: float
    mail_ttl: float
    mail_tries: int
    mailbox_size: int
    summary_model: str | None
    summary_timeout: float
    anthropic_api_key: str | None
    anthropic_base_url: str | None
    openai_api_key: str | None
    openai_base_url: str | None
    embedder: str | None
    concurrency: int
    metrics: bool
    metrics_host: str
    metrics_port: int
    log_level: str
    log_format: str
    log_file: str | Path | None


class StoreSettings(ServiceSettings, total=False):
    """All the settings, as keywords."""

    redis_url: str | None
    summarizer: str

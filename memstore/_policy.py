"""How large a session's contexts may be, and when it is compacted."""

import inspect
import json
from collections.abc import Mapping
from dataclasses import InitVar, dataclass, fields, replace
from functools import lru_cache
from typing import Any

from memstore._checks import check_count, check_seconds
from memstore._errors import IncompatibleData, InvalidArgument

STATE_PREFIX = "policy."
_CHOSEN = STATE_PREFIX + "chosen_threshold"


@dataclass(frozen=True, kw_only=True)
class Policy:
    """The budget and the compaction rules of one session. Times are in seconds."""

    context_tokens: int = 50_000
    """The most that a context may hold, `system` and `tools` included."""
    compact_at_tokens: int | None = None
    """Compact at or above this size. Defaults to 60% of `context_tokens`."""
    keep_recent: int = 6
    """The newest messages that are never summarised, extended to whole rounds."""
    ttl: float | None = None
    """Erase the whole session this long after its last write."""
    archive_after: float | None = 86_400
    """With an archive, move all its messages there this long after its last write. None is never."""

    max_messages: int | None = None
    """The most messages in a context."""
    max_tool_calls: int | None = None
    """The most tool calls in a context."""
    max_result_tokens: int | None = None
    """A larger tool result is clipped in contexts. Defaults to a quarter of `context_tokens`."""
    max_recall_tokens: int | None = None
    """The room for recalled passages. Defaults to 60% of the free budget, at most 4,000."""
    max_request_bytes: int = 30_000_000
    """The most bytes in a context. The API takes 32 MB with your other arguments, and older Bedrock 20."""
    system_messages: bool = False
    """Whether the model takes `system` messages in mid-conversation."""

    enabled: bool = True
    """Whether workers compact the session. `Session.compact` works either way."""
    dry_run: bool = False
    """Log what would be compacted, and call no summariser."""
    exclude_subagents: bool = False
    """Whether workers leave sessions with `origin="subagent"` alone."""
    idle_grace: float = 0
    """How long after the last append compaction may start."""
    cooldown: float = 60
    """The pause after a compaction."""
    fail_cooldown: float = 300
    """The pause after a failure."""
    max_retries: int = 4
    """Further attempts, while the session is still at its threshold or the summariser fails."""
    max_summary_tokens: int | None = None
    """The largest summary. Defaults to a third of `compact_at_tokens`, from 200 to 4,000."""
    chunk_tokens: int = 80_000
    """The most history that one call to the summariser is given."""

    _derived: InitVar[int | None] = None
    """The very number that was derived for `compact_at_tokens`, if one was. `dataclasses.replace` hands
    both back, and so a threshold that nobody chose follows a new budget."""

    def __post_init__(self, _derived: int | None) -> None:
        check_count("context_tokens", self.context_tokens, 1)
        check_count("max_request_bytes", self.max_request_bytes, 10_000)
        check_count("chunk_tokens", self.chunk_tokens, 100)
        for name in ("keep_recent", "max_retries"):
            check_count(name, getattr(self, name))
        for name in ("idle_grace", "cooldown", "fail_cooldown"):
            check_seconds(name, getattr(self, name))
        if self.ttl is not None:
            check_seconds("ttl", self.ttl, 0.001)
        if self.archive_after is not None:
            check_seconds("archive_after", self.archive_after)
        for field in fields(self):
            value = getattr(self, field.name)
            if field.type is bool and not isinstance(value, bool):
                raise InvalidArgument(f"{field.name} must be True or False, not {value!r}")
            if field.type == int | None and value is not None:
                check_count(field.name, value, 1)
        if self.compact_at_tokens is None or self.compact_at_tokens is _derived:
            vars(self).update(dict.fromkeys(("compact_at_tokens", "_derived"), _usual_threshold(self)))
        elif self.compact_at_tokens > self.context_tokens:
            raise InvalidArgument(
                f"compact_at_tokens ({self.compact_at_tokens:,}) is above context_tokens "
                f"({self.context_tokens:,}); lower it, or leave it out. "
                "To turn compaction off, set enabled=False"
            )


_signature = inspect.signature(Policy)
Policy.__signature__ = _signature.replace(parameters=[*_signature.parameters.values()][:-1])  # type: ignore[attr-defined]


STATE_FIELDS = [*(STATE_PREFIX + field.name for field in fields(Policy)), _CHOSEN]


def _usual_threshold(policy: Policy) -> int:
    return max(1, policy.context_tokens * 3 // 5)


def chosen_fields(policy: Policy) -> dict[str, Any]:
    """Its fields, with None for a default that was derived from others."""
    values = {field.name: getattr(policy, field.name) for field in fields(Policy)}
    return values | {"compact_at_tokens": None} if "_derived" in vars(policy) else values


def check_fields(given: Mapping[str, Any]) -> None:
    """Some fields of a policy, each by itself."""
    known = [field.name for field in fields(Policy)]
    if unknown := sorted(given.keys() - known):
        raise InvalidArgument(
            f"a policy has no field named {unknown[0]!r}; its fields are {', '.join(known)}"
        )
    Policy(**{"context_tokens": 2**40 - 1, **given})


def overlaid(stored: Policy, own: Mapping[str, Any]) -> Policy:
    """A handle's own fields over the stored policy, which someone else may since have changed to clash."""
    budget = own.get("context_tokens", stored.context_tokens)
    chosen = own.get("compact_at_tokens", chosen_fields(stored)["compact_at_tokens"])
    return replace(stored, **{**own, "compact_at_tokens": None if chosen and chosen > budget else chosen})


def threshold(policy: Policy) -> int:
    assert policy.compact_at_tokens is not None
    return policy.compact_at_tokens


def summary_limit(policy: Policy) -> int:
    return policy.max_summary_tokens or min(4_000, max(200, threshold(policy) // 3))


def result_limit(policy: Policy) -> int:
    return policy.max_result_tokens or max(100, policy.context_tokens // 4)


def policy_to_state(policy: Policy) -> dict[str, str]:
    return fields_to_state(chosen_fields(policy)) | {
        STATE_PREFIX + "compact_at_tokens": str(threshold(policy))
    }


def fields_to_state(values: Mapping[str, Any]) -> dict[str, str]:
    """As fields of a session's `state` hash. Short values keep that hash compact."""
    state = {STATE_PREFIX + name: json.dumps(value) for name, value in values.items()}
    return (
        state | {_CHOSEN: json.dumps(values["compact_at_tokens"])} if "compact_at_tokens" in values else state
    )


def policy_from_state(state: Mapping[str, str]) -> Policy:
    names = [field.name for field in fields(Policy) if STATE_PREFIX + field.name in state]
    try:
        policy = Policy(**{name: json.loads(state[STATE_PREFIX + name]) for name in names})
    except ValueError as error:
        raise IncompatibleData(
            f"the stored policy is not valid ({error}); write to it with a Policy"
        ) from None
    # The first release stores only the number, so one that it wrote counts as derived if it is the usual one.
    if policy.compact_at_tokens == _usual_threshold(policy) and state.get(_CHOSEN) != str(threshold(policy)):
        return replace(policy, compact_at_tokens=None)
    return policy


@lru_cache(256)
def policy_from_line(line: str) -> Policy:
    """From the values of `STATE_FIELDS`, with a `|` between them."""
    return policy_from_state(
        {name: value for name, value in zip(STATE_FIELDS, line.split("|"), strict=False) if value}
    )

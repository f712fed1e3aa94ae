"""What replies have cost, by model. A session counts its own, and its owner adds those up."""

from collections.abc import Mapping, Sequence
from typing import Any

from memstore._errors import IncompatibleData
from memstore._messages.validate import Prepared
from memstore._redis.scripts import Spent
from memstore._values import Usage

_COUNTS = ("input_tokens", "output_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
_MOST_TOKENS, _LONGEST_MODEL = 2**31, 200
_BESIDE = ("compaction", "advisor_message")  # The iterations that a reply's own figures leave out.


def token_counts(usage: Mapping[str, Any]) -> list[int]:
    """Input, output, cache reads and cache writes. What is no count is 0."""
    return [n if type(n := usage.get(name)) is int and 0 <= n < _MOST_TOKENS else 0 for name in _COUNTS]


def add_request(spent: Spent, model: object, counts: Sequence[int]) -> None:
    if any(counts):
        name = model[:_LONGEST_MODEL] if isinstance(model, str) and model else "unknown"
        spent[name] = [*map(sum, zip(spent.get(name, [0] * 5), [1, *counts], strict=True))]


def add_reply(spent: Spent, reply: Prepared) -> None:
    about = reply.reply or reply.message
    if isinstance(usage := about.get("usage"), dict):
        add_request(spent, about.get("model"), token_counts(usage))
        for step in steps if isinstance(steps := usage.get("iterations"), list) else ():
            if isinstance(step, dict) and step.get("type") in _BESIDE:
                add_request(spent, step.get("model") or about.get("model"), token_counts(step))


def totals(stored: Mapping[str, str]) -> dict[str, Usage]:
    """See `include/counts.lua`."""
    try:
        return {model: Usage(*map(int, stored[model].split())) for model in sorted(stored)}
    except (TypeError, ValueError):
        raise IncompatibleData(
            "a count of usage is not as memstore wrote it; inspect it with redis-cli"
        ) from None

"""A session's `state` hash, and the formats in which a session may be stored."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal

import msgspec

from memstore._errors import IncompatibleData
from memstore._policy import STATE_PREFIX, Policy, policy_from_state

FORMAT = 1
"""Of a session that the first release can use. One that has any of the features is in format 2."""
FEATURES = ("bulk", "owner", "about", "calls", "live", "sealed", "archive")
"""What the first release would damage, or fail to erase. A release refuses a feature that it does not know.

A script turns one on and off with `set_feature`."""

TOOL_CHANGES_KEPT = 8
"""For each tool. The older ones matter only after the newer have been undone."""

OPENING_WITHIN = 64
"""Messages. A prompt that comes later is not the opening request."""

MOST_MODELS = 64
"""Whose usage a session keeps apart. That of any further ones is counted as "other"."""

MOST_PENDING = 1000
"""Calls that wait for approval in one session."""

ROW_WEIGHT, INDEX_FROM, INDEX_STEP = 40, 40_000, 8000
"""A log's weight is its tokens and so many for each row. Below the second figure a search just reads it
all."""

_USAGE = "usage."
_REPORTED = ("summary_input_tokens", "summary_output_tokens")


class State(msgspec.Struct, kw_only=True, frozen=True):
    """The fields that Python reads. Scripts write them, and `docs/keys.md` says what each means."""

    format: int
    created: Annotated[str, msgspec.Meta(pattern=r"^\d+\.?\d*$")]
    updated: float
    epoch: Annotated[str, msgspec.Meta(min_length=1)]
    features: str = ""
    undo: str | None = None
    revision: str | None = None
    origin: str | None = None
    owner: str | None = None
    """As it is spelt in keys."""

    count: int = 0
    last: int = -1
    prompt: int = -1
    retracted: int = 0
    folded: int = 0
    tokens: int = 0
    retracted_tokens: int = 0
    folded_tokens: int = 0
    summary_tokens: int = 0
    overhead: int = 0
    scale: float = 1
    input_tokens: int = 0
    cached_tokens: int = 0
    uncached: int = 0

    attempts: int = 0
    compacted: int = 0
    corrected: int = 0
    retries: int = 0
    failures: int = 0
    summary_input_tokens: int = 0
    summary_output_tokens: int = 0
    cooldown_kind: str | None = None
    cooldown_until: float = 0
    backoffs: int = 0
    stalls: int = 0
    error_code: str | None = None
    error: str = ""

    turn_id: str | None = None
    turn_at: str = ""
    turn_first: int = 0
    turn_last: int = -1
    pending: int = 0
    mail_id: str = ""
    data_key: str | None = None
    unsealed: bool = False
    archive: str | None = None
    archived: int = 0
    kept: int = 0
    away: int = 0
    memo: str | None = msgspec.field(default=None, name="digest")
    policy_fields: dict[str, str] = {}
    usage: dict[str, str] = {}

    @property
    def stamp(self) -> str:
        """New after any entry is retracted or redacted."""
        return f"{self.epoch} {self.undo or ''}"

    @property
    def encryption(self) -> Literal["none", "partly", "sealed"]:
        return "none" if not self.data_key else "partly" if self.unsealed else "sealed"

    def policy(self) -> Policy:
        return policy_from_state(self.policy_fields)


class BadField(IncompatibleData):
    def __init__(self, field: str) -> None:
        super().__init__(
            f"the session's state has no usable {field} field; `memstore doctor` says what to do"
        )
        self.field = field


def decode_state(stored: Mapping[str, str]) -> State:
    # The first release added up whatever a summariser reported, such as a NaN.
    fields: dict[str, Any] = {
        n: value for n, value in stored.items() if n not in _REPORTED or value.isdigit()
    }
    fields["policy_fields"] = {n: value for n, value in stored.items() if n.startswith(STATE_PREFIX)}
    fields["usage"] = {n.removeprefix(_USAGE): value for n, value in stored.items() if n.startswith(_USAGE)}
    try:
        return msgspec.convert(fields, State, strict=False)
    except msgspec.ValidationError as error:
        raise BadField(re.findall(r"\w+", str(error))[-1]) from None

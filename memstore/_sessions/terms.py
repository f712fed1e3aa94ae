"""What a handle brings to its session: a whole policy of its own, some fields of one, or neither.

A web request makes a new handle, so all that follows from these is worked out once for each store.
"""

import contextlib
from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache
from hashlib import blake2b
from typing import Any

from memstore._errors import InvalidArgument
from memstore._messages.text import json_text
from memstore._policy import (
    Policy,
    check_fields,
    fields_to_state,
    overlaid,
    policy_from_line,
    policy_to_state,
)

_MOST_KEPT = 256


class Terms:
    """Never changed once made. What was `configured` counts only if the session is made anew."""

    def __init__(
        self, default: Policy, policy: Policy | None, fields: Mapping[str, Any], configured: Mapping[str, Any]
    ) -> None:
        if fields:
            check_fields(fields)
        if policy and fields:
            policy, fields = replace(policy, **fields), {}
        self._default, self.policy, self.fields, self.configured = default, policy, dict(fields), configured
        self.key = repr([*vars(policy).values()] if policy else self.fields)
        """Handles with the same one get the same contexts."""
        self.first_write: dict[str, Any] = {}
        """The `CALL_FIELDS` that it adds to a handle's first write."""
        with contextlib.suppress(
            InvalidArgument
        ):  # The fields may suit the stored policy, and not the store's.
            self.first_write["policy"] = json_text(policy_to_state(self.if_new()))
        if policy:
            self.first_write["own_policy"] = True
        if fields:
            self.first_write["changes"] = json_text(fields_to_state(fields))
        if policy or fields:
            self.first_write["terms"] = blake2b(self.key.encode(), digest_size=8).hexdigest()
        self.over_line = lru_cache(16)(lambda line: policy or self.over(policy_from_line(line)))

    def if_new(self) -> Policy:
        fields = {**self.configured, **self.fields}
        return self.policy or (replace(self._default, **fields) if fields else self._default)

    def over(self, stored: Policy) -> Policy:
        return self.policy or (overlaid(stored, self.fields) if self.fields else stored)


class KnownTerms:
    def __init__(self, default: Policy) -> None:
        self._default, self._none = default, Terms(default, None, {}, {})
        self._known: dict[object, Terms] = {}

    def of(self, policy: Policy | None, fields: Mapping[str, Any] | None) -> Terms:
        if policy is None and not fields:
            return self._none
        if not isinstance(policy, Policy | None):
            raise InvalidArgument(f"policy must be a memstore.Policy, not a {type(policy).__name__}")
        key = (policy and tuple(vars(policy).values()), repr(fields) if fields else None)
        if (terms := self._known.get(key)) is None:
            if len(self._known) >= _MOST_KEPT:
                self._known.clear()
            terms = self._known[key] = Terms(self._default, policy, fields or {}, {})
        return terms

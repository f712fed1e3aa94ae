"""Loads the Lua scripts in `lua/`. `scripts/` has a typed stub for each.

A script names its keys as `K.name` and its arguments as `A.name`. They travel as one JSON object in
ARGV[1], with `CALL.name`, which every call brings: see `CALL_FIELDS`. Messages follow in ARGV[2] onwards,
as bytes that Lua never decodes, and which may be sealed. `--include name` splices in functions from
`lua/include`, which take what they need as parameters. `$name` is one of the constants below.

A script answers with a list whose first item is a word: `ok`, another outcome, or one of the refusals in
`errors.py`. It checks everything before its first write, since Redis does not roll back. None has a
shebang, so a full Redis refuses one only if its first write needs memory: reading and deleting still work.
"""

import hashlib
import re
from collections.abc import Iterator, Mapping
from functools import cache
from importlib.resources import files
from string import Template
from typing import NamedTuple

from memstore._errors import MemStoreError
from memstore._policy import STATE_FIELDS, Policy
from memstore._redis.keys import MAILBOX, SESSION_KEYS, SHARED
from memstore._redis.state import (
    FEATURES,
    INDEX_FROM,
    INDEX_STEP,
    MOST_MODELS,
    MOST_PENDING,
    OPENING_WITHIN,
    ROW_WEIGHT,
    TOOL_CHANGES_KEPT,
)

STEP_BYTES, STEP_ITEMS = 2 * 2**20, 1000
"""About the most that one script is given, or gives."""

LARGE_ROW = 8192
"""Bytes. A session that has had a larger row is read a few rows at a time."""
MOST_READERS = 16
"""In one stretch of mail: see `mail_deliver.lua`."""

CALL_FIELDS = {
    "id": "The session's id.",
    "owner": "The owner that the handle came from.",
    "last_owner": "With a first write, the owner that the handle has seen the session have.",
    "listed": "Set once that owner's list has a session that is yet to come.",
    "seen": "The newest version of the session that the caller has had.",
    "op": "The operation's id, for a script that must run only once.",
    "last_op": "The same writer's operation before it.",
    "confirm": "Set if the caller will wait for replicas.",
    "policy": "With a handle's first write, the policy of a new session.",
    "own_policy": "Set if that policy also replaces a stored one.",
    "changes": "With a handle's first write, fields to lay over a stored policy.",
    "terms": "A hash of that own policy, or of those changes.",
    "origin": "The origin of a new session.",
    "data_key": "The wrapped data key that the caller has sealed with, and will open with.",
    "offer": "Set if that is a new one, for a session that has none.",
    "seals": "Set if the call brings something sealed: 1 for a session, 2 for an owner.",
    "plain_digest": "After a `key` seemed reused, A.digest as it was stored before the session was sealed.",
    "keyless": "Set if the call neither brings nor needs anything sealed.",
    "overhead": "The tokens that the handle's last context spent outside the history.",
}

# While a slot moves, a Cluster runs a script only if all the keys that it declares are there. With one
# that never is, it waits for the move to end, and never sees a part of a session.
_NEVER_THERE = "whole"
_STRING_OR_COMMENT = re.compile(r"""('(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*")|\s*--.*""")


def _table(values: Mapping[str, object] | list[str]) -> str:
    items = map(repr, values) if isinstance(values, list) else (f"{k} = {v!r}" for k, v in values.items())
    return f"{{{', '.join(items)}}}"


_CONSTANTS = {
    "types": _table({name: key.type for name, key in (SESSION_KEYS | {"mail": MAILBOX}).items()}),
    "proofs": _table({name: key.proof for name, key in SESSION_KEYS.items() if key.proof}),
    "lasting": _table([name for name, key in SESSION_KEYS.items() if key.lasts]),
    "passing": _table([name for name, key in SESSION_KEYS.items() if not key.lasts]),
    "notes": _table(
        {n: k.type for n, k in SESSION_KEYS.items() if k.forked and k.type in ("hash", "string")}
    ),
    "features": _table(dict.fromkeys(FEATURES, 1)),
    "step_bytes": STEP_BYTES,
    "large_row": LARGE_ROW,
    "most_readers": MOST_READERS,
    "step_items": STEP_ITEMS,
    "policy_fields": _table(STATE_FIELDS)[1:-1],
    "max_request_bytes": Policy.max_request_bytes,
    "archive_after": Policy.archive_after,
    "opening_within": OPENING_WITHIN,
    "row_weight": ROW_WEIGHT,
    "index_from": INDEX_FROM,
    "index_step": INDEX_STEP,
    "most_models": MOST_MODELS,
    "most_pending": MOST_PENDING,
    "tool_changes_kept": TOOL_CHANGES_KEPT,
}


class Script(NamedTuple):
    source: bytes
    sha: bytes
    keys: tuple[str, ...]
    is_framed: bool
    """Whether it is a session's, and so its answer ends with the notes of `include/frame.lua`."""
    places: tuple[str, ...]
    """For each line of the source, the file and line that it came from."""


class _Line(NamedTuple):
    code: str
    place: str


def read_file(path: str) -> str:
    return (files("memstore._redis") / "lua" / path).read_text(encoding="utf-8")


def _lines(path: str, included: set[str]) -> Iterator[_Line]:
    for number, text in enumerate(read_file(path).splitlines(), 1):
        if found := re.fullmatch(r"--include (\w+)", text):
            if found[1] not in included:
                included.add(found[1])
                yield from _lines(f"include/{found[1]}.lua", included)
        elif code := text if text == "--script" else _STRING_OR_COMMENT.sub(r"\1", text):
            yield _Line(Template(code).safe_substitute(_CONSTANTS), f"lua/{path}:{number}")


def _without_unused_functions(lines: list[_Line]) -> list[_Line]:
    """Lua makes every function anew on each run."""
    codes = [line.code for line in lines]
    for start in reversed(range(len(codes))):
        if function := re.match(r"local function (\w+)\(", codes[start]):
            stop = 1 + (start if codes[start].endswith(" end") else codes.index("end", start))
            if not re.search(rf"\b{function[1]}\b", "\n".join(codes[stop:])):
                del codes[start:stop], lines[start:stop]
    return lines


@cache
def load_script(path: str, sharded: bool = False) -> Script:
    lines = _without_unused_functions(list(_lines(path, set())))
    if is_framed := any("K.state" in line.code for line in lines):
        frame = _lines("include/frame.lua", set())
        lines = [line for part in frame for line in (lines if part.code == "--script" else [part])]
    body = "\n".join(line.code for line in lines)
    keys = tuple(sorted(dict.fromkeys(re.findall(r"\bK\.(\w+)", body)), key=SHARED.__contains__))
    if not keys:
        raise MemStoreError(f"lua/{path} names no key as K.name, so there is no server to send it to")
    apart = sharded and is_framed
    bindings = [f"{key} = '{key}'" for key in keys if apart and key in SHARED]
    if apart:
        keys = (*(key for key in keys if key not in SHARED), _NEVER_THERE)
    bindings += [f"{key} = KEYS[{index}]" for index, key in enumerate(keys, 1)]
    values = f"{{{', '.join(bindings)}}}, cjson.decode(ARGV[1]), {str(apart).lower()}"
    source = f"local K, A, SHARDED = {values}; local CALL = A\n{body}".encode()
    sha = hashlib.sha1(source, usedforsecurity=False).hexdigest().encode()
    return Script(source, sha, keys, is_framed, ("loader.py", *(line.place for line in lines)))

"""Loads the Lua scripts in `lua/`.

A script names its keys as `K.name` and its arguments as `A.name`, and splices in shared code with
`--include name`. The arguments travel as one JSON object in ARGV[1]. Messages follow in ARGV[2]
onwards, as bytes that Lua never decodes. A script answers with a list whose first item is a word:
`ok`, another outcome, or one of the refusals in `refusals.py`.

No script has a shebang, so a full Redis refuses one only if its first write needs memory:
reading and deleting still work.
"""

import hashlib
import re
from functools import cache
from importlib.resources import files
from typing import NamedTuple

from memstore._store.keys import FORMAT, SHARED

# While a slot moves, a Cluster runs a script only if all the keys that it declares are there. With one
# that never is, it waits for the move to end, and never sees a part of a session.
_NEVER_THERE = "whole"
_FUNCTION = re.compile(r"^local function (\w+)\((?:.* end|(?:.*\n)+?end)$", re.MULTILINE)


class Script(NamedTuple):
    source: bytes
    sha: bytes
    keys: tuple[str, ...]
    is_framed: bool
    """Whether it is a session's, and so its answer ends with the notes of `include/frame.lua`."""


def _read(path: str, included: set[str]) -> str:
    def splice(match: re.Match[str]) -> str:
        if match[1] in included:
            return ""
        included.add(match[1])
        return _read(f"include/{match[1]}", included)

    text = (files("memstore._store") / "lua" / f"{path}.lua").read_text(encoding="utf-8")
    return re.sub(r"^--include (\w+)$", splice, text, flags=re.MULTILINE)


def _trimmed(source: str) -> str:
    """Without comments and unused functions, since Lua makes every function anew on each run."""
    source = re.sub(r"^ *--.*\n| -- .*", "", source, flags=re.MULTILINE)
    for function in reversed(list(_FUNCTION.finditer(source))):
        if not re.search(rf"\b{function[1]}\b", source[function.end() :]):
            source = source[: function.start()] + source[function.end() :]
    return source


@cache
def load_script(name: str, sharded: bool = False) -> Script:
    body = _trimmed(_read(name, set()))
    if is_framed := "K.state" in body:
        before, after = _read("include/frame", set()).split("--script\n")
        body = _trimmed(before) + body + _trimmed(after)
    keys = tuple(dict.fromkeys(re.findall(r"\bK\.(\w+)", body)))
    apart = sharded and is_framed
    bindings = [f"{key} = '{key}'" for key in keys if apart and key in SHARED]
    if apart:
        keys = (*(key for key in keys if key not in SHARED), _NEVER_THERE)
    bindings += [f"{key} = KEYS[{index}]" for index, key in enumerate(keys, 1)]
    values = f"{FORMAT}, {{{', '.join(bindings)}}}, cjson.decode(ARGV[1]), {str(apart).lower()}"
    source = f"local FORMAT, K, A, SHARDED = {values}\n{body}".encode()
    return Script(source, hashlib.sha1(source, usedforsecurity=False).hexdigest().encode(), keys, is_framed)

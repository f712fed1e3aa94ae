"""The memory tool's commands, on an owner's files. A folder is only the start of its files' paths.

An edit is worked out from what was read, and stored only if that still holds. If not, it is worked out again.
"""

import random
import re
from collections.abc import Callable
from typing import Any

import msgspec

from memstore._messages.validate import whole_characters
from memstore._owners.account import Account
from memstore._redis import scripts
from memstore._redis.effects import Op, Sleep

ROOT = "/memories"
MAX_FILES, MAX_FILE_BYTES, MAX_BYTES, MAX_PATH_LENGTH = 1000, 2**17, 2**23, 256
_MOST_TRIES = 500
_CLEAR = object()
_jitter = random.SystemRandom()


class _Refused(Exception):
    """Its text is for the model, which can often do better."""


class _Changed(Exception):
    pass


class _Command(msgspec.Struct, tag_field="command"):
    def carry_out(self, account: Account) -> Op[str]:
        raise NotImplementedError


class _View(_Command, tag="view"):
    path: str
    view_range: tuple[int, int] | None = None

    def carry_out(self, account: Account) -> Op[str]:
        path = _checked(self.path)
        files = yield from scripts.memory_read(account, path=path, listing=False)
        if not files.text:
            return _listing(path, files)
        lines = files.text[0].decode().split("\n")
        first, last = self.view_range or (1, -1)
        if first > len(lines) or -1 != last < max(first, 1):
            raise _Refused(f"view_range must lie within the file's {len(lines)} lines, or end with -1.")
        return f"{path}, with line numbers:\n" + _numbered(lines, first, len(lines) if last == -1 else last)


class _Create(_Command, tag="create"):
    path: str
    file_text: str

    def carry_out(self, account: Account) -> Op[str]:
        path, text = _checked(self.path), _stored(self.file_text)
        files = yield from scripts.memory_read(account, path=path, listing=False)
        _require_free(path, files)
        if len(files.sizes) >= MAX_FILES:
            raise _Refused(
                f"There are already {MAX_FILES:,} files, which is the limit. Merge or delete some."
            )
        yield from _change(account, text, path=path, tree=files.tree)
        return f"Created {path}."


class _Replace(_Command, tag="str_replace"):
    path: str
    old_str: str
    new_str: str = ""

    def carry_out(self, account: Account) -> Op[str]:
        path, old, save = yield from _open(account, self.path)
        at = old.find(self.old_str)
        if at < 0:
            raise _Refused(
                f"Nothing was changed, as old_str is not in {path}. View the file, and copy it exactly."
            )
        line = old.count("\n", 0, at) + 1
        if (again := old.find(self.old_str, at + 1)) >= 0:
            other = old.count("\n", 0, again) + 1
            raise _Refused(
                f"Nothing was changed, as old_str is in {path} more than once, at lines {line} and {other}. "
                "Give more of the text around it."
            )
        new = old[:at] + whole_characters(self.new_str) + old[at + len(self.old_str) :]
        yield from save(new)
        return f"Edited {path}. It now reads there:\n" + _numbered(new.split("\n"), line - 2, line + 2)


class _Insert(_Command, tag="insert"):
    path: str
    insert_line: int
    insert_text: str

    def carry_out(self, account: Account) -> Op[str]:
        path, old, save = yield from _open(account, self.path)
        lines = old.removesuffix("\n").split("\n") if old else []
        if not 0 <= self.insert_line <= len(lines):
            raise _Refused(
                f"insert_line must be from 0, for the top, to {len(lines)}, for the end of {path}."
            )
        lines.insert(self.insert_line, self.insert_text.rstrip("\n"))
        yield from save("\n".join(lines) + "\n")
        return f"Edited {path}."


class _Delete(_Command, tag="delete"):
    path: str

    def carry_out(self, account: Account) -> Op[str]:
        path = _below_the_root(self.path)
        files = yield from scripts.memory_read(account, path=path, listing=True)
        yield from _change(account, tree=files.tree, moves=[[each] for each in _existing(path, files)])
        return f"Deleted {path}."


class _Rename(_Command, tag="rename"):
    old_path: str
    new_path: str

    def carry_out(self, account: Account) -> Op[str]:
        old, new = _below_the_root(self.old_path), _checked(self.new_path)
        files = yield from scripts.memory_read(account, path=old, listing=True)
        moves = [[each, _checked(new + each[len(old) :])] for each in _existing(old, files)]
        if new.startswith(f"{old}/"):
            raise _Refused(f"{old} cannot be moved into itself.")
        _require_free(new, files)
        yield from _change(account, tree=files.tree, moves=moves)
        return f"Renamed {old} to {new}."


class _Clear(_Command):
    def carry_out(self, account: Account) -> Op[str]:
        files = yield from scripts.memory_read(account, path=ROOT, listing=True)
        if files.sizes:
            yield from _change(account, tree=files.tree, moves=[[path] for path, _ in files.sizes])
        return "Deleted every memory file."


def carry_out(account: Account, given: object) -> Op[str]:
    from anthropic.lib.tools import ToolError

    try:
        fields = given.model_dump(warnings=False) if hasattr(given, "model_dump") else given
        kinds = _View | _Create | _Replace | _Insert | _Delete | _Rename
        command: _Command = _Clear() if given is _CLEAR else msgspec.convert(fields, kinds)
        for tries in range(_MOST_TRIES):
            try:
                return (yield from command.carry_out(account))
            except _Changed:
                yield Sleep(_jitter.uniform(0, min(0.002 * tries, 0.05)))
        raise _Refused("Nothing was changed, as others kept changing the same files. Try again.")
    except (_Refused, msgspec.ValidationError, UnicodeEncodeError) as error:
        raise ToolError(str(error)) from None


def tool_from(base: type, call: Callable[[Any, object], object]) -> Any:
    """One of the SDK's two abstract memory tools, with `call` for every command."""
    commands = ("call", "execute", "view", "create", "str_replace", "insert", "delete", "rename")
    methods: dict[str, Any] = dict.fromkeys(commands, call)
    return type("MemoryTool", (base,), methods | {"clear_all_memory": lambda tool: call(tool, _CLEAR)})()


def _checked(path: str) -> str:
    if len(path) > MAX_PATH_LENGTH:
        raise _Refused(f"A path may have {MAX_PATH_LENGTH} characters.")
    parts = [part for part in path.split("/") if part not in ("", ".")]
    if not path.startswith("/") or parts[:1] != [ROOT[1:]] or ".." in parts:
        raise _Refused(f"A path must be {ROOT} or lie under it, with no '..', and {path!r} does not.")
    if re.search(r"[\\\x00-\x1f\x7f-\x9f\ud800-\udfff]", path):
        raise _Refused("A path may hold no backslash and no control character.")
    return "/" + "/".join(parts)


def _below_the_root(path: str) -> str:
    if (path := _checked(path)) == ROOT:
        raise _Refused(f"{ROOT} itself stays. Name a file or a folder in it.")
    return path


def _stored(text: str) -> bytes:
    if len(text) > MAX_FILE_BYTES or len(stored := whole_characters(text).encode()) > MAX_FILE_BYTES:
        raise _Refused("Nothing was changed, as a file may have 128 KiB. Shorten it, or split it up.")
    return stored


def _under(path: str, files: scripts.Files) -> dict[str, int]:
    return {each: size for each, size in sorted(files.sizes) if f"{each}/".startswith(f"{path}/")}


def _existing(path: str, files: scripts.Files) -> dict[str, int]:
    if not (found := _under(path, files)) and path != ROOT:
        raise _Refused(f"{path} does not exist. View {ROOT} to see what does.")
    return found


def _require_free(path: str, files: scripts.Files) -> None:
    if path == ROOT or _under(path, files) or (files.text and not files.sizes):
        raise _Refused(f"{path} already exists. Edit it, or delete it first.")
    if above := next((each for each, _ in files.sizes if path.startswith(f"{each}/")), None):
        raise _Refused(f"{above} is a file, so nothing can lie under it.")


def _open(account: Account, path: str) -> Op[tuple[str, str, Callable[[str], Op[None]]]]:
    """Gives the file's path, its text, and the way to store a new one."""
    files = yield from scripts.memory_read(account, path=(path := _checked(path)), listing=False)
    if not files.text:
        _existing(path, files)
        raise _Refused(f"{path} is a folder. Name a file in it.")
    (old,) = files.text
    return path, old.decode(), lambda text: _change(account, _stored(text), old, path=path, seal=files.seal)


def _change(account: Account, *text: bytes, **arguments: Any) -> Op[None]:
    outcome = yield from scripts.memory_change(account, *text, limit=MAX_BYTES, **arguments)
    if outcome == "changed":
        raise _Changed
    if outcome == "full":
        raise _Refused("Nothing was changed, as the files may have 8 MiB in all. Delete or shorten some.")


def _numbered(lines: list[str], first: int, last: int) -> str:
    first = max(1, first)
    return "\n".join(f"{number:6}\t{line}" for number, line in enumerate(lines[first - 1 : last], first))


def _listing(path: str, files: scripts.Files) -> str:
    sizes: dict[str, int] = {}
    for each, size in _existing(path, files).items():
        parts = each[len(path) + 1 :].split("/")
        for depth in range(1, min(2, len(parts)) + 1):
            name = "/".join([path, *parts[:depth]]) + "/" * (depth < len(parts))
            sizes[name] = sizes.get(name, 0) + size
    lines = [f"{size}\t{name}" for name, size in sizes.items()]
    return (
        "\n".join([f"In {path}, two levels deep, with sizes in bytes:", *lines])
        if lines
        else f"{path} is empty."
    )

"""Finds one conversation's objects in a file, whether that is JSON lines or one JSON document."""

import json
from collections.abc import Callable, Iterator
from contextlib import closing
from itertools import chain
from typing import IO, Any, NamedTuple

from memstore._errors import InvalidArgument, InvalidMessage
from memstore._transcripts.files import scratch_file
from memstore._transcripts.omissions import Omissions
from memstore._transcripts.scanner import MAX_VALUE_CHARACTERS, NotJson, Scanner, too_large

_LISTS = ("messages", "conversations")
_NOT_A_WRAPPER = frozenset({"role", "uuid", "parentUuid"})


class Record(NamedTuple):
    where: str
    """Such as "line 7", for errors."""
    value: dict[str, Any]


class Waiting:
    """Records that cannot be used until more of the file has been read. They take no memory."""

    def __init__(self) -> None:
        self._file = scratch_file()

    def add(self, record: Record) -> None:
        self._file.write(json.dumps(record).encode() + b"\n")

    def mark(self) -> int:
        return self._file.tell()

    def drop_since(self, mark: int) -> int:
        """Says how many that was."""
        self._file.seek(mark)
        dropped = sum(1 for _ in self._file)
        self._file.seek(mark)
        self._file.truncate()
        return dropped

    def __iter__(self) -> Iterator[Record]:
        self._file.seek(0)
        return (Record(*json.loads(line)) for line in self._file)

    def close(self) -> None:
        self._file.close()


class Records:
    """A conversation is a run of objects, an array of them, or `{"messages": [...]}`."""

    def __init__(
        self, file: IO[Any], conversation: int | None, warn: Callable[[str], object], omissions: Omissions
    ) -> None:
        self._omissions = omissions
        self._scanner, self._chosen, self._warn = Scanner(file), conversation, warn
        self._conversations = 0
        self._in_run = False
        self._start = 1
        """The line on which the innermost unfinished value starts."""

    def __iter__(self) -> Iterator[Record]:
        is_first = True
        while opening := self._scanner.peek():
            line = self._scanner.line
            try:
                yield from self._array(nested=False) if opening == "[" else self._object(None)
            except NotJson as error:
                if is_first or opening != "{" or not error.cut_short or error.line != line:
                    raise self._explain(error) from None
                self._warn(f"line {line}, the last, is cut short and was skipped")
            is_first = False
        found = self._conversations
        if self._chosen is None and found > 1:
            raise InvalidArgument(
                f"the file holds {found:,} conversations, and a session is one; choose from 1 to {found} "
                "with --conversation N (in Python, conversation=N)"
            )
        if self._chosen and self._chosen > found:
            raise InvalidArgument(f"there is no conversation {self._chosen}; the file holds {found:,}")

    def _explain(self, error: NotJson) -> InvalidMessage:
        problem = (
            "the file ends too soon" if error.cut_short else error.problem[0].lower() + error.problem[1:]
        )
        if error.line != self._start and not error.cut_short:
            problem += f" on line {error.line}"
        return InvalidMessage(
            f"line {self._start} is not valid JSON ({problem}); give JSON lines or one JSON document"
        )

    def _is_wanted(self, *, in_run: bool) -> bool:
        """Count a conversation, unless this goes on with a run of objects."""
        self._conversations += not (in_run and self._in_run)
        self._in_run = in_run
        return self._conversations == (self._chosen or 1)

    def _array(self, *, nested: bool) -> Iterator[Record]:
        self._in_run, start = False, self._scanner.line
        self._start = start
        for number, _ in enumerate(self._scanner.items(), 1):
            if self._scanner.peek() == "[" and not nested:
                yield from self._array(nested=True)
            else:
                yield from self._object(number)
            self._start = start
        self._in_run = False

    def _where(self, number: int | None) -> str:
        self._start = self._scanner.line
        where = f"line {self._start}" + (f", item {number}" if number else "")
        if self._scanner.peek() != "{":
            self._scanner.value()
            raise InvalidMessage(
                f'{where} is not a JSON object; a message is {{"role": ..., "content": ...}}'
            )
        return where

    def _object(self, number: int | None) -> Iterator[Record]:
        scanner = self._scanner
        where, start, limit = self._where(number), scanner.line, scanner.position + MAX_VALUE_CHARACTERS
        fields: dict[str, Any] = {}
        keys = scanner.keys()
        for key in keys:
            is_list = key in _LISTS or (
                key == "items" and "session" in fields
            )  # As the first Codex saved it.
            if is_list and scanner.peek() == "[" and _NOT_A_WRAPPER.isdisjoint(fields):
                yield from self._wrapped(where, fields, keys)
                return
            fields[key] = scanner.value()
            if scanner.position > limit:
                raise too_large(start)
        if self._is_wanted(in_run=True):
            yield Record(where, fields)

    def _wrapped(self, where: str, fields: dict[str, Any], other_keys: Iterator[str]) -> Iterator[Record]:
        """The messages wait in a scratch file, since a request's `system` may come after them."""
        scanner, start = self._scanner, self._start
        keep = self._conversations + 1 == (self._chosen or 1)
        with closing(Waiting()) as waiting:
            for number, _ in enumerate(scanner.items(), 1):
                record = Record(self._where(number), scanner.value())
                self._start = start
                if keep:
                    waiting.add(record)
            system = None
            for key, value in chain(fields.items(), ((key, scanner.value()) for key in other_keys)):
                if key == "system":
                    system = value
                elif keep:
                    self._omissions.beside_the_messages(key, value)
            if self._is_wanted(in_run=False) and system:
                yield Record(where, {"role": "system", "content": system})
            yield from waiting

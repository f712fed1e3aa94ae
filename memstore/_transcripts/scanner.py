"""Steps through JSON text of any size. The standard decoder reads each value; this finds the next."""

import codecs
import json
import re
from collections.abc import Iterator
from typing import IO, Any

from memstore._errors import InvalidMessage

MAX_VALUE_CHARACTERS = 64 * 2**20
_CHUNK = 2**18
_SPACE = re.compile("[ \t\r\n\ufeff]*")
_decode = json.JSONDecoder().raw_decode


class NotJson(Exception):
    def __init__(self, problem: str, line: int, *, cut_short: bool = False) -> None:
        self.problem, self.line = problem, line
        self.cut_short = cut_short
        """Whether the text simply ends before the value does."""


def too_large(line: int) -> InvalidMessage:
    return InvalidMessage(f"line {line} holds a value of over 64 MiB, which is the limit; shorten it")


def _not_utf8(line: int) -> InvalidMessage:
    return InvalidMessage(
        f"line {line} is not UTF-8 text; if the file is in UTF-16 or another encoding, save it as UTF-8, "
        "and if it is compressed, unpack it"
    )


class Scanner:
    def __init__(self, file: IO[Any]) -> None:
        self._file = file
        self._decoder = codecs.getincrementaldecoder("utf-8")()
        self._text, self._at, self._dropped, self._ended = "", 0, 0, False
        self.line = 1
        self._token_line = 1
        """Where the last token ended, which blank lines at the end do not change."""

    @property
    def position(self) -> int:
        return self._dropped + self._at

    def _line_at(self, index: int) -> int:
        return self.line + self._text.count("\n", self._at, index)

    def _move_to(self, index: int) -> None:
        self.line, self._at = self._line_at(index), index

    def _read_more(self) -> bool:
        """Doubles what is held, so that a long value is decoded only a few times."""
        if self._ended:
            return False
        held = len(self._text) - self._at
        if held > MAX_VALUE_CHARACTERS:
            raise too_large(self.line)
        parts, wanted = [self._text[self._at :]], max(1, min(held, MAX_VALUE_CHARACTERS - held))
        while wanted > 0 and not self._ended:
            try:
                data = self._file.read(_CHUNK)
                parts.append(data if isinstance(data, str) else self._decoder.decode(data))
            except UnicodeDecodeError as error:
                line = self.line + sum(part.count("\n") for part in parts)
                raise _not_utf8(line + error.object.count(b"\n", 0, error.start)) from None
            wanted, self._ended = wanted - len(data), not data
        self._text, self._dropped, self._at = "".join(parts), self._dropped + self._at, 0
        return True

    def peek(self) -> str:
        """The next character that is not a space, or "" at the end."""
        while True:
            if (space := _SPACE.match(self._text, self._at)) and space.end() > self._at:
                self._move_to(space.end())
            if self._at < len(self._text) or not self._read_more():
                return self._text[self._at : self._at + 1]

    def value(self) -> Any:
        self.peek()
        while True:
            try:
                value, end = _decode(self._text, self._at)
            except json.JSONDecodeError as error:
                # No token spans lines, so more text cannot mend an error that has a line's end after it.
                if self._text.find("\n", error.pos) >= 0 or not self._read_more():
                    raise self._failure(error.msg.removesuffix(" at"), error.pos) from None
            except (RecursionError, ValueError):
                raise NotJson("It is nested too deeply, or holds too long a number", self.line) from None
            else:
                # A number at the edge of what is held may go on.
                if end + len("e+") < len(self._text) or not self._read_more():
                    self._move_to(end)
                    self._token_line = self.line
                    return value

    def _failure(self, problem: str, index: int) -> Exception:
        line = self._line_at(index)
        if "\0" in self._text[index : index + 2] and self.position < 4:
            return _not_utf8(line)
        rest = self._text[index:].rstrip()
        if not rest:
            read = self._text[self._at : index].rstrip()
            line = self._line_at(self._at + len(read)) if read else self._token_line
        unfinished = not rest or problem.startswith("Unterminated") or rest[-1] not in "}]"
        self._move_to(index + len(rest))
        return NotJson(problem, line, cut_short=unfinished and "\n" not in rest and not self.peek())

    def _take(self, expected: str) -> str:
        found = self.peek()
        if not found or found not in expected:
            raise self._failure("Expecting " + " or ".join(map(repr, expected)), self._at)
        self._at, self._token_line = self._at + 1, self.line
        return found

    def items(self, brackets: str = "[]") -> Iterator[None]:
        """Stops before each item of an array, for the caller to read."""
        self._take(brackets[0])
        if self.peek() == brackets[1]:
            self._take(brackets[1])
            return
        while True:
            self.peek()
            yield
            if self._take("," + brackets[1]) != ",":
                return

    def keys(self) -> Iterator[str]:
        """Stops after each key of an object, for the caller to read its value."""
        for _ in self.items("{}"):
            if self.peek() != '"':
                raise self._failure("Expecting a name in double quotes", self._at)
            key = self.value()
            self._take(":")
            yield key

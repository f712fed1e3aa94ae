"""Errors that carry `details`, as the API's coded errors do."""

import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple, Self

from memstore.testing._schema import Json, walk

# An error's text names the type of each block on its path, and `details.paths` does not.
_HOLDER = re.compile(r"\.(?:tool_result|mcp_tool_result|search_result|document)(?=\.)")


class Coded(str):
    """An error's text, with the `details` that go beside it. `block` is the path of the block at fault."""

    details: Json

    def __new__(cls, text: str, code: str, block: str | None = None, **more: object) -> Self:
        error = super().__new__(cls, text)
        error.details = {"error_code": code, **more}
        if block is not None:
            error.details["paths"] = [_HOLDER.sub("", block)]
        return error


class Refusal(Exception):
    """A request's errors as the API reports them: the first, with every path that failed in that way."""

    def __init__(self, first: str, *others: str) -> None:
        super().__init__(str(first))
        self.details = dict(first.details) if isinstance(first, Coded) else None
        if self.details and "paths" in self.details:
            paths = [
                path
                for error in (first, *others)
                if isinstance(error, Coded) and error.details["error_code"] == self.details["error_code"]
                for path in error.details["paths"]
            ]
            self.details["paths"] = sorted(paths, key=lambda path: [*map(int, re.findall(r"\d+", path))])


class BrokenRule(Exception):
    """The user's own rule raised an error."""


class BlockRule(NamedTuple):
    """A rule given to `StandIn.refuse_blocks`."""

    matches: Callable[[Json], object]
    error: str
    error_code: str | None

    def errors(self, request: Mapping[str, Any]) -> Iterator[str]:
        for path, block, _ in walk(request):
            try:
                matched = self.matches(block)
            except Exception as error:
                raise BrokenRule(f"A rule given to refuse_blocks raised {error!r} at {path}") from error
            if matched:
                yield Coded(self.error, self.error_code, path) if self.error_code else f"{path}: {self.error}"

"""Reads the API's refusal of a request: which blocks it names, and whether it would refuse them anywhere."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from memstore._context.repair.fields import BLOCK_FIELDS
from memstore._messages.blocks import THINKING, Block, Message, blocks_of

_INDEX = r"[.\[](\d{1,9})\]?"
_PATH = re.compile(rf"\bmessages{_INDEX}(?:\.content{_INDEX}(?:(?:\.tool_result)?\.content{_INDEX})?)?")
_QUOTED = re.compile(r"""(?<!\w)'[^']*'|"[^"]*"|`[^`]*`""")
_NOT_THE_BLOCK = re.compile(r"cache_control|Expected `thinking`")
_OF_THIS_REQUEST = re.compile(
    r"\b(models?|tools|beta|bedrock|vertex|foundry|provider|platform|region)\b|tool reference", re.IGNORECASE
)
_CODES_OF_THIS_REQUEST = re.compile(r"tool_|organization_|image_dimensions")
_OTHER_PROVIDERS = re.compile(r"(amazonaws\.com|api\.aws|googleapis\.com)$")


class Named(NamedTuple):
    """A place in a request: a message, perhaps a block in it, and perhaps a block in that tool result."""

    message: int
    blocks: tuple[Block, ...]


class Refusal:
    """It takes any exception, and looks through its causes for one of the SDK's."""

    def __init__(self, error: BaseException) -> None:
        self._text = self._host = ""
        self._details: dict[str, Any] = {}
        cause: Any = error
        for _ in range(8):
            body = getattr(cause, "body", None)
            if isinstance(body, dict) and getattr(cause, "status_code", None) in (400, 404):
                about = body["error"] if isinstance(body.get("error"), dict) else body
                self._text = str(about.get("message"))[:10_000]
                self._details = about["details"] if isinstance(about.get("details"), dict) else {}
                self._host = str(getattr(getattr(getattr(cause, "request", None), "url", None), "host", ""))
                return
            cause = getattr(cause, "__cause__", None)

    def named(self, messages: list[Message]) -> list[Named]:
        """Nothing if it names no block, or one that is not there."""
        if _NOT_THE_BLOCK.search(self._text):
            return []
        given = self._details.get("paths")
        paths = [_PATH.match(str(path)) for path in given] if isinstance(given, list) else []
        paths = paths or [_PATH.search(self._text)]
        try:
            found = [_at(messages, [int(i) for i in path.groups() if i]) for path in paths if path]
        except IndexError:
            return []
        return found or list(self._files_named(messages))

    def _files_named(self, messages: list[Message]) -> Iterator[Named]:
        """An error about an expired file or a dead link may give only its id or its URL."""
        words = {word.strip("'\"`.,:;()") for word in self._text.split()}
        for index, message in enumerate(messages):
            for block in blocks_of(message):
                for chain in ((block,), *((block, part) for part in _parts(block))):
                    source = chain[-1].get("source", chain[-1])
                    if (
                        isinstance(source, dict)
                        and str(source.get("file_id") or source.get("url") or " ") in words
                    ):
                        yield Named(index, chain)

    def depends_on_the_request(self, named: Named) -> bool:
        """Whether a request with other tools, or to another model or provider, might take the block."""
        block = named.blocks[-1] if named.blocks else {}
        kind, source = block.get("type"), block.get("source")
        is_remote = isinstance(source, dict) and source.get("type") in ("url", "file")
        return bool(
            kind in THINKING
            or _CODES_OF_THIS_REQUEST.match(str(self._details.get("error_code")))
            or _OF_THIS_REQUEST.search(_QUOTED.sub("", self._text))
            or (kind in BLOCK_FIELDS and "expected tags" in self._text)
            or (is_remote and _OTHER_PROVIDERS.search(self._host))
        )


def _parts(block: Block) -> list[Block]:
    return (
        blocks_of(block)
        if block.get("type") == "tool_result" and isinstance(block.get("content"), list)
        else []
    )


def _at(messages: list[Message], path: list[int]) -> Named:
    blocks = blocks_of(messages[path[0]])
    if len(path) == 1:
        return Named(path[0], (blocks[0],) if len(blocks) == 1 else ())
    block = blocks[path[1]]
    return Named(path[0], (block, _parts(block)[path[2]]) if path[2:] and _parts(block) else (block,))

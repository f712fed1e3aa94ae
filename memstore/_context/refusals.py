"""Reads the API's refusal of a request: which blocks it names, and whether it would refuse them anywhere."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from memstore._context.repair.fields import BLOCK_FIELDS
from memstore._messages.blocks import THINKING, Block, Message, blocks_of

_INDEX = r"[.\[](\d{1,9})\]?"
_PATH = re.compile(rf"\bmessages{_INDEX}(?:\.content{_INDEX}(?:(?:\.tool_result)?\.content{_INDEX})?)?")
_EXTRA_FIELD = re.compile(r"\d\]?\.(\w+)\.([a-z_]+)[\w.]*: Extra inputs are not permitted")
_QUOTED = re.compile(r"""(?<!\w)'[^']*'|"[^"]*"|`[^`]*`""")
_NOT_THE_BLOCK = re.compile(r"cache_control|Expected `thinking`")
_ABOUT_THINKING = re.compile(r"`(redacted_)?thinking` block")
_OF_THIS_REQUEST = re.compile(
    r"\b(models?|tools|beta|bedrock|vertex|foundry|provider|platform|region)\b|tool reference", re.IGNORECASE
)
_CODES_OF_THIS_REQUEST = re.compile(r"tool_|organization_|image_dimensions")
_NO_URLS = ("organization_url_fetch_disabled", "organization_media_urls_disabled")
_OTHER_PROVIDERS = re.compile(r"(amazonaws\.com|api\.aws|googleapis\.com)$")


class Named(NamedTuple):
    """A place in a request: a message, perhaps a block in it, and perhaps a block in that tool result."""

    message: int
    blocks: tuple[Block, ...]

    @property
    def block(self) -> Block:
        return self.blocks[-1] if self.blocks else {}

    @property
    def source(self) -> Block:
        source = self.block.get("source", self.block)
        return source if isinstance(source, dict) else {}


class Refusal:
    """It takes any exception, and looks through its causes for one of the SDK's."""

    def __init__(self, error: BaseException) -> None:
        self._text = self._host = ""
        self._details: dict[str, Any] = {}
        cause: Any = error
        for _ in range(8):
            if type(cause).__module__.partition(".")[0] == "openai":
                break  # Its paths count the messages of `to_openai()`, which are not the context's.
            body = getattr(cause, "body", None)
            if isinstance(body, dict) and getattr(cause, "status_code", None) in (400, 403, 404):
                about = body["error"] if isinstance(body.get("error"), dict) else body
                self._text = str(about.get("message"))[:10_000]
                self._details = about["details"] if isinstance(about.get("details"), dict) else {}
                self._host = str(getattr(getattr(getattr(cause, "request", None), "url", None), "host", ""))
                break
            cause = getattr(cause, "__cause__", None)
        self._code = str(self._details.get("error_code"))

    @property
    def is_one(self) -> bool:
        return bool(self._text)

    @property
    def field(self) -> tuple[str, str] | None:
        """A type of block and a field, if the SDK's types allow that and this endpoint does not."""
        found = None if _NOT_THE_BLOCK.search(self._text) else _EXTRA_FIELD.search(self._text)
        is_optional = found and found[1] in BLOCK_FIELDS and found[2] in BLOCK_FIELDS[found[1]].optional
        return (found[1], found[2]) if found and is_optional and found[2] != "content" else None

    def named(self, messages: list[Message]) -> list[Named]:
        """Nothing if it names no block, or one that is not there."""
        if _NOT_THE_BLOCK.search(self._text):
            return []
        given = self._details.get("paths")
        paths = [_PATH.match(str(path)) for path in given] if isinstance(given, list) else []
        try:
            found = [
                _at(messages, [int(i) for i in path.groups() if i])
                for path in paths or [_PATH.search(self._text)]
                if path
            ]
        except IndexError:
            return []
        if found and _ABOUT_THINKING.search(self._text) and found[0].block.get("type") not in THINKING:
            # The API may count the blocks of a whole turn.
            later = [named for named in _all_in(messages) if named.message >= found[0].message]
            return [named for named in later if named.block.get("type") in THINKING][:1]
        return found or list(filter(self._is_meant, _all_in(messages)))

    def _is_meant(self, named: Named) -> bool:
        """An error with no path may give a file's id, a URL, or a code that fits one kind of block."""
        if self._code.startswith("compaction_") and self._code.endswith(("_invalid", "_mismatch")):
            return named.block.get("type") == "compaction"
        if self._code in _NO_URLS:
            return named.source.get("type") == "url"
        name = named.source.get("file_id") or named.source.get("url")
        return bool(name) and any(word.strip("'\"`.,:;()") == name for word in self._text.split())

    def depends_on_the_request(self, named: Named) -> bool:
        """Whether a request with other tools, or to another model or provider, might take the block."""
        kind = named.block.get("type")
        return bool(
            kind in THINKING
            or _CODES_OF_THIS_REQUEST.search(self._code)
            or _OF_THIS_REQUEST.search(_QUOTED.sub("", self._text))
            or (kind in BLOCK_FIELDS and ("expected tags" in self._text or "Extra inputs" in self._text))
            or (named.source.get("type") in ("url", "file") and _OTHER_PROVIDERS.search(self._host))
        )

    def others_like(self, named: Named, messages: list[Message]) -> list[Named]:
        """A model or provider that refuses one image or document refuses all of its kind, but names one."""
        kind = named.block.get("type"), named.source.get("type")
        if (
            kind[0] not in ("image", "document")
            or self._details.get("paths")
            or not self.depends_on_the_request(named)
        ):
            return []
        alike = (
            other
            for other in _all_in(messages)
            if (other.block.get("type"), other.source.get("type")) == kind
        )
        return [other for other in alike if other.block is not named.block]


def _all_in(messages: list[Message]) -> Iterator[Named]:
    for index, message in enumerate(messages):
        for block in blocks_of(message):
            yield Named(index, (block,))
            yield from (Named(index, (block, part)) for part in _parts(block))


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

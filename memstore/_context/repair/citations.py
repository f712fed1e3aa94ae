"""Keeps each citation pointing at its source, whatever has been cut, clipped or redacted before it."""

from dataclasses import dataclass
from functools import partial

from memstore._context.items import Item
from memstore._messages.blocks import Block, all_blocks, map_blocks
from memstore._messages.text import text_of
from memstore._values import Repair

_CITABLE = ("document", "search_result")
_SOURCE_TYPES = {
    "char_location": ("text",),
    "page_location": ("base64",),
    "content_block_location": ("content",),
}
_PROBE = 60  # Characters of a quotation that are looked for in its source.


@dataclass(frozen=True)
class Sources:
    """What a request has held so far that a reply could cite."""

    documents: tuple[Block, ...] = ()
    search_results: tuple[Block, ...] = ()
    urls: frozenset[str] = frozenset()
    settings: frozenset[tuple[str, bool]] = frozenset()
    """Each type of source, with whether its citations were on as it was stored."""

    @property
    def mixed(self) -> frozenset[str]:
        """The types that have citations on for some and off for others, which the API refuses."""
        return frozenset(kind for kind, is_on in self.settings if is_on and (kind, False) in self.settings)

    def after(self, item: Item) -> "Sources":
        given = [block for block in all_blocks(item.blocks) if block["type"] in _CITABLE]
        documents, urls = [block for block in given if block["type"] == "document"], set()
        for block in item.blocks:
            found = block.get("content")
            if block["type"] == "web_fetch_tool_result" and found and found.get("type") == "web_fetch_result":
                documents.append(found["content"])
            elif block["type"] == "web_search_tool_result" and isinstance(found, list):
                urls |= {str(page.get("url")) for page in found if isinstance(page, dict)}
        return Sources(
            (*self.documents, *documents),
            (*self.search_results, *(block for block in given if block["type"] == "search_result")),
            self.urls | urls,
            self.settings | {(block["type"], _is_cited(block)) for block in given},
        )


def _is_cited(source: Block) -> bool:
    return bool((source.get("citations") or {}).get("enabled"))


def with_citations_on(item: Item, kinds: frozenset[str], repairs: list[Repair]) -> Item:
    def turned_on(block: Block) -> Block:
        is_off = block["type"] in kinds and not _is_cited(block)
        return block | {"citations": {"enabled": True}} if is_off else block

    said = "turned citations on, since they must be on for all sources or for none"
    return item.mended(map_blocks(item.blocks, turned_on), repairs, "citation", said)


def with_true_citations(item: Item, sources: Sources, same_start: bool, repairs: list[Repair]) -> Item:
    """With `same_start`, the request starts as the one that the message answered did."""

    def checked(block: Block) -> Block:
        if block["type"] != "text" or not block.get("citations"):
            return block
        kept = list(filter(None, map(partial(_pointing, sources, same_start), block["citations"])))
        return block | {"citations": kept} if kept else {k: v for k, v in block.items() if k != "citations"}

    said = "renumbered citations, or left out those whose source is not sent"
    return item.mended(map_blocks(item.blocks, checked), repairs, "citation", said)


def _pointing(sources: Sources, same_start: bool, citation: Block) -> Block | None:
    kind = citation["type"]
    if kind == "web_search_result_location":
        return citation if citation["url"] in sources.urls else None
    if kind == "search_result_location":
        field, candidates = "search_result_index", sources.search_results
    elif kind in _SOURCE_TYPES:
        field, candidates = "document_index", sources.documents
    else:
        return citation
    index = citation[field]
    if 0 <= index < len(candidates):
        verdict = _is_source(candidates[index], citation)
        if verdict or (verdict is None and same_start):
            return citation
    found = next((i for i in reversed(range(len(candidates))) if _is_source(candidates[i], citation)), None)
    return None if found is None else citation | {field: found}


def _is_source(candidate: Block, citation: Block) -> bool | None:
    """None if that cannot be told, as of a PDF with no title."""
    if citation["type"] == "search_result_location":
        return candidate["source"] == citation["source"] and _quotes(citation, candidate["content"])
    source, title = candidate.get("source"), citation["document_title"]
    kind = source.get("type") if isinstance(source, dict) else None
    if not isinstance(source, dict) or kind not in (*_SOURCE_TYPES[citation["type"]], "url", "file"):
        return False
    is_titled = title == candidate.get("title") if title and candidate.get("title") else None
    if kind in ("text", "content") and is_titled is not False:
        return _quotes(citation, source.get("data") or source.get("content"))
    return is_titled


def _quotes(citation: Block, content: object) -> bool:
    if isinstance(content, list):
        if citation.get("end_block_index", 0) > len(content):
            return False
        text = "".join(text_of({"content": [part]}) for part in content)
    else:
        text = str(content)
    return citation["cited_text"].strip()[:_PROBE].partition("\n")[0].strip() in text

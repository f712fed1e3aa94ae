"""The rules on documents, search results and the citations of either."""

import base64
from collections.abc import Iterator

from memstore.testing._pdf import Unreadable, count_pages
from memstore.testing._refusals import Coded
from memstore.testing._schema import CITATIONS, Json, Placed

_MEDIA_TYPES = {"base64": "application/pdf", "text": "text/plain"}


def document_errors(documents: list[tuple[str, Json]], max_pages: int) -> Iterator[str]:
    """Judge all of a request's document blocks, given with their paths: they share the page limit."""
    pages = 0
    for path, block in documents:
        source = block["source"]
        kind = source["type"]
        if kind in _MEDIA_TYPES and source["media_type"] != _MEDIA_TYPES[kind]:
            yield f"{path}.document.source.{kind}.media_type: Input should be '{_MEDIA_TYPES[kind]}'"
        elif kind == "base64":
            where = f"{path}.pdf.source.base64.data"
            try:
                pages += (added := count_pages(_decoded(source["data"])))
            except Unreadable as error:
                yield Coded(f"{where}: {error}", "media_processing_failed", path)
                continue
            if pages - added <= max_pages < pages:
                yield f"{where}: A maximum of {max_pages} PDF pages may be provided."


def _decoded(data: str) -> bytes:
    try:
        return base64.b64decode(data, validate=True)
    except ValueError:
        return b""


def citation_errors(blocks: list[Placed]) -> Iterator[str]:
    sources: dict[str, list[bool]] = {"document": [], "search_result": []}  # Whether each may be cited.
    fetched, urls = 0, []
    citations: list[tuple[str, Json]] = []
    for path, block, _ in blocks:
        match block:
            case {"type": "document" | "search_result" as kind}:
                sources[kind].append(bool((block.get("citations") or {}).get("enabled")))
            case {"type": "web_fetch_tool_result", "content": {"type": "web_fetch_result"}}:
                fetched += 1
            case {"type": "web_search_tool_result", "content": [*found]}:
                urls += [page.get("url") for page in found if isinstance(page, dict)]
            case {"type": "text", "citations": [*found]}:
                citations += [(f"{path}.citations.{n}", citation) for n, citation in enumerate(found)]
    for kind, settings in sources.items():
        if len(set(settings)) > 1:
            yield (
                f"Citations must be either enabled or disabled on all `{kind}` blocks. "
                "A mixture of enabling and disabling is not supported."
            )
    # A page that the server fetched is a document too.
    counts = {"document": len(sources["document"]) + fetched, "search_result": len(sources["search_result"])}
    for path, citation in citations:
        if citation["type"] not in CITATIONS:
            continue
        if citation["type"] == "web_search_result_location" and citation["url"] not in urls:
            yield f"{path}: Could not find search result for citation index."
        for kind, count in counts.items():
            if (index := citation.get(f"{kind}_index")) is not None and not 0 <= index < count:
                yield f"{path}.{kind}_index: Invalid index {index}: the request has {count} `{kind}` block(s)"

"""What the API takes as a document."""

from binascii import a2b_base64
from contextlib import suppress

from memstore._context.repair.images import plain_base64, points_somewhere
from memstore._messages.blocks import Block, is_blank, text_block
from memstore._messages.media import pdf_problem

_LARGEST_WINDOW_OF_100_PAGES = 200_000


def most_pages(budget: int) -> int:
    """A budget above the usual window shows that the model has the long one."""
    return 100 if budget <= _LARGEST_WINDOW_OF_100_PAGES else 600


def checked_document(block: Block) -> tuple[Block, str | None]:
    """The document as the API takes it, or a note in its place, and what was wrong."""
    source, kind = block["source"], block["source"].get("type")
    if kind not in ("base64", "text", "content"):
        return (block, None) if points_somewhere(source) else _left_out(block, "has no source")
    data = source.get("content" if kind == "content" else "data")
    if kind == "content" and isinstance(data, list) and data:
        right = {"type": kind, "content": data}
    elif not isinstance(data, str) or is_blank(data):
        return _left_out(block, "is empty")
    elif kind != "base64":
        right = _text_source(data) if kind == "text" else {"type": kind, "content": data}
    else:
        try:
            raw = a2b_base64(data := plain_base64(data), strict_mode=True)
        except ValueError:
            return _left_out(block, "is not valid base64")
        if problem := pdf_problem(raw):
            return _as_text(block, raw) or _left_out(block, problem)
        right = {"type": kind, "media_type": "application/pdf", "data": data}
    return (block, None) if right == source else (block | {"source": right}, "had its source relabelled")


def _as_text(block: Block, raw: bytes) -> tuple[Block, str] | None:
    with suppress(UnicodeDecodeError):
        text = raw.decode("utf-8-sig")
        if not (is_blank(text) or "\0" in text or text.lstrip().startswith("%PDF-")):
            return block | {"source": _text_source(text)}, "is not a PDF, and was sent as plain text"
    return None


def _text_source(text: str) -> Block:
    return {"type": "text", "media_type": "text/plain", "data": text}


def _left_out(block: Block, why: str) -> tuple[Block, str]:
    title = f" ({block['title']})" if block.get("title") else ""
    return text_block(f"[A document{title} is left out here: it {why}.]"), why

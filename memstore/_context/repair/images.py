"""The API's limits on images."""

from memstore._messages.blocks import Block, is_blank, text_block
from memstore._messages.media import image_info, is_whole_image

MAX_IMAGES = 100
MANY_IMAGES = 20
MAX_SIDE = 8000
MAX_SIDE_AMONG_MANY = 2000
MAX_BASE64 = 5 * 2**20  # The limit on Bedrock and Google Cloud; the API itself takes twice that.


def checked_image(block: Block) -> tuple[Block, str | None]:
    """The image as the API takes it, or a note in its place, and what was wrong."""
    source = block["source"]
    if source.get("type") != "base64":
        return (block, None) if points_somewhere(source) else (left_out("it has no source"), "had no source")
    if not isinstance(source.get("data"), str):
        return left_out("it has no data"), "had no data"
    data = plain_base64(source["data"])
    if len(data) > MAX_BASE64:
        return left_out("it is over 5 MB"), "was over 5 MB"
    info = image_info(data)
    if info is None or not is_whole_image(data):
        return left_out("it is not a whole PNG, JPEG, GIF or WebP file"), "could not be read"
    if max(info.width, info.height) > MAX_SIDE:
        return left_out(f"it is over {MAX_SIDE} pixels on a side"), f"was over {MAX_SIDE} pixels"
    right = {"type": "base64", "media_type": info.media_type, "data": data}
    if right == source:
        return block, None
    return block | {"source": right}, f"was relabelled as plain base64 of {info.media_type}"


def points_somewhere(source: Block) -> bool:
    """Whether a source that holds no data has its URL or file id. One of an unknown type passes."""
    needs = {"url": "url", "file": "file_id"}.get(str(source.get("type")))
    return not is_blank(source.get(needs or "type"))


def plain_base64(data: str) -> str:
    """Without the start of a data: URL, and with its lines joined."""
    return "".join(data.rpartition("base64,")[2].split())


def left_out(why: str) -> Block:
    return text_block(f"[An image is left out here: {why}.]")


def too_wide_among_many(block: Block) -> bool:
    source = block["source"]
    info = image_info(source["data"]) if source["type"] == "base64" else None
    return info is not None and max(info.width, info.height) > MAX_SIDE_AMONG_MANY

"""The rules on images. Only an image's header is read, so damaged pixels go unnoticed."""

import base64
import struct
from collections.abc import Iterator
from typing import NamedTuple

from memstore.testing._refusals import Coded
from memstore.testing._schema import Json

_MEDIA_TYPES = ("image/jpeg", "image/png", "image/gif", "image/webp")
_MEDIA_TYPES_IN_WORDS = "'image/jpeg', 'image/png', 'image/gif' or 'image/webp'"
_MAX_BASE64_BYTES = 10 * 2**20
_MAX_IMAGES = 100  # Some models take 600.
_MANY_IMAGES = 20
_JPEG_FRAME_MARKERS = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}


class Header(NamedTuple):
    media_type: str
    width: int
    height: int


def image_errors(images: list[tuple[str, Json]]) -> Iterator[str]:
    """Judge all of a request's image blocks, given with their paths: their number sets the size limit."""
    if len(images) > _MAX_IMAGES:
        yield f"messages: too many images: {len(images)} > {_MAX_IMAGES} maximum"
    max_pixels, scope = (2000, " for many-image requests") if len(images) > _MANY_IMAGES else (8000, "")
    for path, block in images:
        source = block["source"]
        if source["type"] != "base64":
            continue
        where = f"{path}.image.source.base64"
        if source["media_type"] not in _MEDIA_TYPES:
            yield f"{where}.media_type: Input should be {_MEDIA_TYPES_IN_WORDS}"
        elif (size := len(source["data"])) > _MAX_BASE64_BYTES:
            yield f"{where}: image exceeds 10 MB maximum: {size} bytes > {_MAX_BASE64_BYTES} bytes"
        elif (header := read_header(source["data"])) is None:
            yield Coded(f"{where}.data: Could not process image", "media_processing_failed", path)
        elif header.media_type != source["media_type"]:
            text = f"{where}.data: Image does not match the provided media type {source['media_type']}"
            yield Coded(text, "media_processing_failed", path)
        elif max(header.width, header.height) > max_pixels:
            text = (
                f"{where}.data: At least one of the image dimensions exceed max allowed size{scope}: "
                f"{max_pixels} pixels"
            )
            yield Coded(text, "image_dimensions_too_large", path, max_side_length_pixels=max_pixels)


def read_header(encoded: str) -> Header | None:
    """The true type and size of a base64 image, or None if it is not one that the API reads."""
    try:
        header = _parse(base64.b64decode(encoded, validate=True))
    except (ValueError, struct.error):
        return None
    return header if header and header.width and header.height else None


def _parse(data: bytes) -> Header | None:
    if data.startswith(b"\x89PNG\r\n\x1a\n") and data[12:16] == b"IHDR":
        return Header("image/png", *struct.unpack_from(">II", data, 16))
    if data.startswith((b"GIF87a", b"GIF89a")):
        return Header("image/gif", *struct.unpack_from("<HH", data, 6))
    if data.startswith(b"\xff\xd8"):
        return _parse_jpeg(data)
    if data.startswith(b"RIFF") and data[8:12] == b"WEBP":
        return _parse_webp(data)
    return None


def _parse_jpeg(data: bytes) -> Header | None:
    offset = 2
    while True:
        lead, marker, length = struct.unpack_from(">BBH", data, offset)
        if lead != 0xFF:
            return None
        if marker in _JPEG_FRAME_MARKERS:
            height, width = struct.unpack_from(">HH", data, offset + 5)
            return Header("image/jpeg", width, height)
        offset += 1 if marker == 0xFF else 2 + length  # 0xFF is padding.


def _parse_webp(data: bytes) -> Header | None:
    match data[12:16]:
        case b"VP8 ":
            width, height = (side & 0x3FFF for side in struct.unpack_from("<HH", data, 26))
        case b"VP8L":
            (bits,) = struct.unpack_from("<I", data, 21)
            width, height = (bits & 0x3FFF) + 1, (bits >> 14 & 0x3FFF) + 1
        case b"VP8X":
            width, height = (
                int.from_bytes(side, "little") + 1 for side in struct.unpack_from("3s3s", data, 24)
            )
        case _:
            return None
    return Header("image/webp", width, height)

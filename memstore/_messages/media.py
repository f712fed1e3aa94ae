"""What base64 images and PDFs say about themselves, read without an imaging library."""

import re
import struct
import zlib
from binascii import a2b_base64
from itertools import islice
from typing import NamedTuple

_JPEG_FRAMES = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_JPEG_SCAN = 0xDA
_JPEG_MAX_SEGMENTS = 4096  # Far above any real header, and keeps a run of tiny segments cheap.
_PNG_END = b"\0\0\0\0IEND\xaeB`\x82"

_PDF_PAGE = re.compile(rb"/Type\s*+/Page(?![A-Za-z])")
_PDF_STREAM = re.compile(rb"stream\r?\n")
_PDF_ENCRYPTED = re.compile(rb"/Encrypt\s*+(?:\d++\s++\d++\s++R|<<)")
_PDF_NEARBY = 1024  # Bytes within which the header lies, and the keys of one dictionary.
_PDF_MAX_INFLATED = 32 << 20
_PDF_MAX_FINDS = 10_000
_PDF_OBJECT_NUMBER = re.compile(rb"(\d++)\s++\d++\s*+\Z")
_USUAL_INFLATION, _MOST_INFLATION = 100, 1032
_MOST_COUNTED = 1024
_counted: dict[tuple[int, int], int] = {}


class ImageInfo(NamedTuple):
    media_type: str
    width: int
    height: int


def image_info(data: str) -> ImageInfo | None:
    """The real type and size of a base64 PNG, JPEG, GIF or WebP, from its header alone."""
    try:
        info = _header(data)
    except (ValueError, struct.error):
        return None
    return info if info and info.width and info.height else None


def is_whole_image(data: str) -> bool:
    """Whether this is strict base64 of an image that runs to its end. Pixels are not checked."""
    info = image_info(data)
    if info is None:
        return False
    try:
        raw = a2b_base64(data, strict_mode=True)
        if info.media_type == "image/png":
            return raw.rfind(_PNG_END) > 0
        if info.media_type == "image/jpeg":
            # A thumbnail in the header has an end marker of its own.
            scan = _jpeg_segment(data, frozenset({_JPEG_SCAN}))
            return scan is not None and raw.rfind(b"\xff\xd9") > scan
        if info.media_type == "image/gif":
            return _gif_ends(raw)
        return len(raw) >= 8 + int.from_bytes(raw[4:8], "little")
    except (ValueError, IndexError, struct.error):
        return False


def pdf_problem(raw: bytes) -> str | None:
    """Why the API would not open this as a PDF, as far as that shows without parsing it."""
    if b"%PDF-" not in raw[:_PDF_NEARBY]:
        return "is not a PDF"
    if raw.rfind(b"%%EOF") < 0:
        return "is a PDF that is cut short"
    if b"/ObjStm" not in raw and not _PDF_PAGE.search(raw):
        return "is a PDF with no pages"
    for found in islice(_PDF_ENCRYPTED.finditer(raw), _PDF_MAX_FINDS):
        if b"/Root" in raw[max(0, found.start() - _PDF_NEARBY) : found.end() + _PDF_NEARBY]:
            return "is an encrypted PDF"
    return None


def pdf_pages(data: str) -> int | None:
    """How many page objects a base64 PDF holds, or None if none can be seen. Its work is bounded."""
    key = len(data), hash(data)  # One context asks several times. The key does not keep the data alive.
    if (pages := _counted.get(key)) is None:
        if len(_counted) >= _MOST_COUNTED:
            _counted.clear()
        pages = _counted[key] = _count_pages(data)
    return pages or None


def _count_pages(data: str) -> int:
    try:
        raw = a2b_base64(data)
    except ValueError:
        return 0
    pages, room, position = _page_objects(raw), min(_PDF_MAX_INFLATED, _USUAL_INFLATION * len(raw)), 0
    for _ in range(_PDF_MAX_FINDS):  # Since PDF 1.5, page objects may be packed into compressed streams.
        position = raw.find(b"/ObjStm", position) + 1
        if not position or room <= 0:
            break
        if not (stream := _PDF_STREAM.search(raw, position, position + _PDF_NEARBY)):
            continue
        if (position := raw.find(b"endstream", stream.end())) < 0:
            break
        try:
            objects = zlib.decompressobj().decompress(raw[stream.end() : position], room)
        except zlib.error:
            room -= (position - stream.end()) * _MOST_INFLATION
        else:
            pages, room = pages + _page_objects(objects), room - len(objects)
    return pages


def _page_objects(raw: bytes) -> int:
    """A file that was annotated or signed has older versions of its pages too, under the same numbers."""
    numbers: set[bytes | int] = set()
    for page in islice(_PDF_PAGE.finditer(raw), _PDF_MAX_FINDS):
        at = raw.rfind(b"obj", max(0, page.start() - 4 * _PDF_NEARBY), page.start())
        number = _PDF_OBJECT_NUMBER.search(raw, max(0, at - 24), at) if at > 0 else None
        numbers.add(number[1] if number else page.start())
    return len(numbers)


def _read(data: str, start: int, size: int) -> bytes:
    """Up to `size` bytes from byte `start`. Every four characters are three bytes, so it can seek."""
    first, skip = divmod(start, 3)
    last = (start + size + 2) // 3
    return a2b_base64(data[first * 4 : last * 4], strict_mode=True)[skip : skip + size]


def _header(data: str) -> ImageInfo | None:
    head = _read(data, 0, 30)
    if head.startswith(b"\x89PNG\r\n\x1a\n") and head[12:16] == b"IHDR":
        return ImageInfo("image/png", *struct.unpack_from(">II", head, 16))
    if head.startswith((b"GIF87a", b"GIF89a")):
        return ImageInfo("image/gif", *struct.unpack_from("<HH", head, 6))
    if head.startswith(b"\xff\xd8\xff") and (frame := _jpeg_segment(data, _JPEG_FRAMES)):
        height, width = struct.unpack(">HH", _read(data, frame + 5, 4))
        return ImageInfo("image/jpeg", width, height)
    if head.startswith(b"RIFF") and head[8:12] == b"WEBP" and (size := _webp_size(head)):
        return ImageInfo("image/webp", *size)
    return None


def _webp_size(head: bytes) -> tuple[int, int] | None:
    kind = head[12:16]
    if kind == b"VP8 " and head[23:26] == b"\x9d\x01\x2a":
        width, height = struct.unpack_from("<HH", head, 26)
        return width & 0x3FFF, height & 0x3FFF
    if kind == b"VP8L" and head[20:21] == b"\x2f":
        (bits,) = struct.unpack_from("<I", head, 21)
        return (bits & 0x3FFF) + 1, (bits >> 14 & 0x3FFF) + 1
    if kind == b"VP8X":
        width, height = struct.unpack_from("3s3s", head, 24)
        return int.from_bytes(width, "little") + 1, int.from_bytes(height, "little") + 1
    return None


def _jpeg_segment(data: str, wanted: frozenset[int]) -> int | None:
    """The offset of the first header segment with one of these markers."""
    position = 2
    for _ in range(_JPEG_MAX_SEGMENTS):
        lead, marker, length = struct.unpack(">BBH", _read(data, position, 4))
        if lead == 0xFF and marker in wanted:
            return position
        if lead == 0xFF and marker == _JPEG_SCAN:
            return None
        # Decoders skip padding between segments, and some cameras write it.
        position += 1 if lead != 0xFF or marker in (0, 0xFF) else 2 + length
    return None


def _gif_ends(raw: bytes) -> bool:
    """Walk the blocks to the trailer, a single byte that pixel data can hold too."""
    position = 13 + _gif_palette_size(raw[10])
    while raw[position] != 0x3B:
        if raw[position] == 0x21:  # An extension.
            position += 2
        elif raw[position] == 0x2C:  # A frame.
            position += 11 + _gif_palette_size(raw[position + 9])
        elif raw[position]:
            return False
        while raw[position]:
            position += raw[position] + 1
        position += 1
    return True


def _gif_palette_size(flags: int) -> int:
    return 6 << (flags & 7) if flags & 0x80 else 0

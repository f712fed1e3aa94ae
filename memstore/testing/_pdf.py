"""Reads enough of a PDF to count its pages. Time is linear in the file's size, and memory is bounded."""

import re
import zlib
from collections.abc import Iterator
from itertools import pairwise

_MAX_INFLATED_BYTES = 16 * 2**20  # For all of a file's object streams together.
_HEADER_WITHIN_BYTES = 1024

_NUMBERED = rb"(?<!\d)(\d{1,10})\s{1,16}\d{1,5}\s{1,16}"
_OBJECT = re.compile(_NUMBERED + rb"obj")
_REFERENCE = re.compile(_NUMBERED + rb"R")
_BODY_END = re.compile(rb"endobj|>>\s{0,16}stream(?:\r\n|\n|\r)")
_ROOT = re.compile(rb"/Root\s*+" + _REFERENCE.pattern)
_PAGES = re.compile(rb"/Pages\s*+" + _REFERENCE.pattern)
_KIDS = re.compile(rb"/Kids\s*+(\[[^\]]*+|" + _REFERENCE.pattern + rb")")
_FIRST = re.compile(rb"/First\s*+(\d{1,10})")
_INDEX_ENTRY = re.compile(rb"(?<!\d)(\d{1,10})\s++(\d{1,10})")
_ENCRYPT = re.compile(rb"/Encrypt\s*+[\d<]")


class Unreadable(Exception):
    """The file is no PDF, is damaged or is locked. The argument is the API's error text."""


def count_pages(data: bytes) -> int:
    file = _File(data)
    if _ENCRYPT.search(file.trailers):
        raise Unreadable("The PDF specified is password protected.")
    # A page tree that we could not unpack may be sound, and then has a page at least.
    if pages := file.pages() or int(file.has_packed_objects):
        return pages
    raise Unreadable("The PDF specified was not valid.")


class _File:
    """A PDF's objects by number, read from start to end. A later one replaces an earlier."""

    def __init__(self, data: bytes) -> None:
        self.has_packed_objects = False
        self._objects: dict[int, bytes] = {}
        self._room = _MAX_INFLATED_BYTES
        is_pdf = b"%PDF-" in data[:_HEADER_WITHIN_BYTES]
        self.trailers = b"\n".join(self._read(data)) if is_pdf else b""

    def _read(self, data: bytes) -> Iterator[bytes]:
        """Collect the objects, and yield whatever may hold a trailer."""
        position = 0
        while start := _OBJECT.search(data, position):
            if b"trailer" in (between := data[position : start.start()]):
                yield between
            if not (end := _BODY_END.search(data, start.end())):
                return
            body = self._objects[int(start[1])] = data[start.end() : end.start()]
            position = end.end()
            if end[0] == b"endobj":
                continue
            if (position := data.find(b"endstream", position)) < 0:
                return
            if b"/ObjStm" in body:
                self._unpack(body, data[end.end() : position])
            elif b"/XRef" in body:
                yield body
        yield data[position:]

    def _unpack(self, head: bytes, stream: bytes) -> None:
        """Add the objects of an object stream, which starts with their numbers and offsets."""
        if b"/Filter" in head:
            only_deflated = head.count(b"Decode") == 1 and b"/FlateDecode" in head
            try:
                stream = zlib.decompressobj().decompress(stream, self._room + 1) if only_deflated else b""
            except zlib.error:
                return
            self._room = max(0, self._room - len(stream))
            if not (only_deflated and self._room):
                self.has_packed_objects = True
                return
        if first := _FIRST.search(head):
            index, bodies = stream[: int(first[1])], stream[int(first[1]) :]
            numbers = {int(entry[2]): int(entry[1]) for entry in _INDEX_ENTRY.finditer(index)}
            for start, end in pairwise([*sorted(numbers), len(bodies)]):
                self._objects[numbers[start]] = bodies[start:end]

    def pages(self) -> int:
        """The leaves of the page tree, or 0 if part of it is missing. No node is visited twice."""
        roots = _ROOT.findall(self.trailers)
        tree = _PAGES.search(self._objects.get(int(roots[-1]), b"")) if roots else None
        pending, seen, leaves = {int(tree[1])} if tree else set(), set(), 0
        while pending:
            seen.add(number := pending.pop())
            if (node := self._objects.get(number)) is None:
                return 0
            kids = _KIDS.search(node)
            if kids or node.lstrip().startswith(b"["):
                pending |= {int(kid[1]) for kid in _REFERENCE.finditer(kids[1] if kids else node)} - seen
            else:
                leaves += 1
        return leaves

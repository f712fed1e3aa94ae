"""The archive's objects, each with some rows or a summary. `docs/archive.md` has their format."""

import re
import secrets
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from hashlib import blake2b, sha256
from typing import Any, NamedTuple
from zlib import crc32

import msgspec

from memstore._checks import require_extra
from memstore._errors import CannotOpen, Unavailable
from memstore._storage.places import Place, place_at
from memstore._storage.sealing import DataKey, Keyring, session_names

_NAME = re.compile(
    r"(\d{10,13})-(\d{10,13})-([0-9a-f]{8})-[0-9a-f]{8}-([0-9a-f]{16})(\.summary)?\.jsonl\.zst(\.sealed)?"
)
_FOLDER = re.compile(r"[0-9a-f]+/[0-9a-f]{2}/[0-9a-f]+-[0-9a-f]+")
GAP = b"\xfe"
_AT_ONCE, _LEVEL = 16, 6


class Name(NamedTuple):
    """What an object's name says."""

    text: str
    start: int
    stop: int
    stamp_tag: str
    digest: str
    is_summary: bool
    is_sealed: bool

    @classmethod
    def of(cls, path: str) -> "Name | None":
        if not (found := _NAME.fullmatch(path.rpartition("/")[2])):
            return None
        return cls(found[0], int(found[1]), int(found[2]), found[3], found[4], bool(found[5]), bool(found[6]))

    @property
    def holds(self) -> str:
        """The same for every copy."""
        return "the summary of " * self.is_summary + f"messages {self.start} to {self.stop - 1}"


class Piece(NamedTuple):
    """What goes into one object."""

    start: int
    stop: int
    lines: list[bytes]
    summary: int | None = None
    """If it is a summary, its place among them."""


def stamp_tag(stamp: str) -> str:
    return f"{crc32(stamp.encode()):08x}"


def new_folder(store_id: str, session_id: str) -> str:
    """A session that is made anew under the same id has another."""
    tag = sha256(session_id.encode()).hexdigest()[:16]
    return f"{store_id}/{tag[:2]}/{tag}-{secrets.token_hex(6)}"


def is_folder(path: str) -> bool:
    return bool(_FOLDER.fullmatch(path))


def _digest(folder: str, start: int, data: bytes) -> str:
    """It covers the object's place, so one that was moved does not pass."""
    return blake2b(b"%b %d %b" % (folder.encode(), start, data), digest_size=8).hexdigest()


def packed(session_id: str, folder: str, piece: Piece, stamp: str, key: DataKey | None) -> tuple[str, bytes]:
    """A new object's name and bytes."""
    import zstandard

    start, stop, lines, summary = piece
    header = msgspec.json.encode({"format": 1, "session": session_id, "start": start, "stop": stop})
    text = b"\n".join([header, *(line.replace(b"\n", b" ") for line in lines), b""])
    data = zstandard.ZstdCompressor(_LEVEL, write_checksum=True).compress(text)
    data = key.seal(data) if key else data
    tags = f"{stamp_tag(stamp)}-{secrets.token_hex(4)}-{_digest(folder, start, data)}"
    ending = ".summary" * (summary is not None) + ".jsonl.zst" + ".sealed" * bool(key)
    return f"{start:010}-{stop:010}-{tags}{ending}", data


class Archive:
    """A store's archive, which it may lack. Its calls block."""

    def __init__(self, url: str | None, keyring: Keyring | None) -> None:
        self.url, self._keyring = url, keyring
        if url:
            require_extra("archive", "the setting archive_url", "zstandard")
        self._place = place_at(url) if url else None
        self.failed_at = -float("inf")
        """When a call that could do without it last found it down."""

    @property
    def place(self) -> Place:
        if self._place is None:
            raise Unavailable("that needs the archive, and this process has none; set MEMSTORE_ARCHIVE_URL")
        return self._place

    def has_failed_within(self, seconds: float) -> bool:
        return time.monotonic() - self.failed_at < seconds

    def beat(self, store_id: str) -> int | None:
        found = self.place.get(f"{store_id}/beat")
        return None if found is None else int(found) if found.strip().isdigit() else 0

    def set_beat(self, store_id: str, beat: int, *, is_first: bool) -> None:
        self.place.put(f"{store_id}/beat", b"%d\n" % beat, replace=True, is_first=is_first)

    def require_store(self, path: str) -> int:
        """An empty folder, as of a volume that is not mounted, must not pass for the archive."""
        if (beat := self.beat(store_id := path.partition("/")[0])) is None:
            raise Unavailable(
                f"the archive at {self.url} has no {store_id}/beat, so it is not the one that this Redis has "
                "been using; check MEMSTORE_ARCHIVE_URL, and that its volume is mounted"
            )
        return beat

    def _paths(self, folder: str) -> list[str]:
        paths: list[str] = []
        self.place.each(folder, paths.append)
        return paths

    def names(self, folder: str) -> list[Name]:
        if not is_folder(folder):
            return []
        if not (paths := self._paths(folder)):
            self.require_store(folder)
        return [name for path in paths if (name := Name.of(path))]

    def remove(self, folder: str, names: list[Name]) -> None:
        self.place.remove([f"{folder}/{name.text}" for name in names])
        if names:
            self.require_store(folder)

    def write(self, path: str, data: bytes) -> None:
        self.place.put(path, data)
        if self.place.get(path) != data:
            raise Unavailable(
                f"the archive at {self.url} did not give back what was written; check its health"
            )
        self.require_store(path)  # Its volume may have gone meanwhile.

    def _key_paths(self, folder: str) -> list[str]:
        return [path for path in self._paths(folder) if path.endswith(".key")]

    def keep_key(self, folder: str, key: DataKey) -> None:
        """Beside objects that were plain once, wrapped as it is in Redis."""
        self.place.put(f"{folder}/{key.digest('', 6)}.key", key.wrapped.encode(), replace=True)

    def _kept_keys(self, folder: str, session_id: str) -> dict[str, DataKey]:
        keyring, names = self._keyring, session_names(session_id)
        found = {path: self.place.get(path) for path in self._key_paths(folder)} if keyring else {}
        return {
            path: keyring.unwrap(wrapped, *names) for path, wrapped in found.items() if keyring and wrapped
        }

    def wrap_keys_anew(self, folder: str, session_id: str) -> None:
        for path, key in self._kept_keys(folder, session_id).items():
            if (
                self._keyring
                and (wrapped := self._keyring.wrap(key.secret, session_names(session_id)[0])) != key.wrapped
            ):
                self.place.put(path, wrapped.encode(), replace=True)

    def remove_keys(self, folder: str) -> None:
        self.place.remove(self._key_paths(folder))

    def fill(self, answer: list[Any], session_id: str, key: DataKey | None, lacked: str | None) -> str | None:
        """Fills the gaps in a script's answer: see `include/rows.lua`. Or else it gives the path of an object
        that is not there. If that is the one that it `lacked` before, it is missing for good."""
        gaps = [(values, at, values[at][1:].decode().split(" ", 2)) for values, at in _gaps_in(answer)]
        paths = list(dict.fromkeys(path for _, _, (_, _, path) in gaps))

        def read(path: str) -> tuple[int, list[bytes]] | None:
            return self._read(path, session_id, key, path == lacked)

        if len(paths) > 1:
            with ThreadPoolExecutor(_AT_ONCE, "memstore-archive") as pool:
                objects = dict(zip(paths, pool.map(read, paths), strict=True))
        else:
            objects = {path: read(path) for path in paths}
        for values, at, (kind, seq, path) in gaps:
            if (found := objects[path]) is None:
                return str(path)
            row = found[1][int(seq) - found[0]]
            values[at] = row if kind == "row" else row[: row.find(b',"agent":')]
        return None

    def _read(
        self, path: str, session_id: str, key: DataKey | None, is_last_try: bool
    ) -> tuple[int, list[bytes]] | None:
        """Its first seq and its rows."""
        folder, name, place = path.rpartition("/")[0], Name.of(path), self.place
        if not (name and is_folder(folder)):
            raise _trouble(session_id, "has lost the names of its objects, which are in its key `objects`")
        if (data := place.get(path)) is None:
            if not is_last_try:
                return None
            self.require_store(path)
            # A Redis that has gone back in time knows nothing of a copy that has taken the object's place.
            copies = [each for each in self.names(folder) if each.holds == name.holds]
            if len(copies) != 1 or (data := place.get(f"{folder}/{copies[0].text}")) is None:
                raise _trouble(session_id, f"has {name.holds} in the object {path}, which is missing")
            name = copies[0]
        return name.start, self._unpacked(data, folder, name, session_id, key)

    def rows(self, folder: str, name: Name, session_id: str, key: DataKey | None) -> list[bytes]:
        found = self._read(f"{folder}/{name.text}", session_id, key, is_last_try=True)
        return found[1] if found else []

    def _unpacked(
        self, data: bytes, folder: str, name: Name, session_id: str, key: DataKey | None
    ) -> list[bytes]:
        import zstandard

        where = f"has {name.holds} in the object {folder}/{name.text}"
        if _digest(folder, name.start, data) != name.digest:
            raise _trouble(session_id, f"{where}, which is damaged")

        def keys() -> Iterator[DataKey]:
            yield from filter(None, [key])
            yield from self._kept_keys(folder, session_id).values()

        if not name.is_sealed:
            return zstandard.decompress(data).split(b"\n")[1:-1]
        for each in keys():
            with suppress(CannotOpen):
                return zstandard.decompress(each.opened(data)).split(b"\n")[1:-1]
        raise CannotOpen(
            f"session {session_id!r} {where}, which is sealed under a key that this process lacks; check "
            "MEMSTORE_ENCRYPTION_KEYS, or restore the Redis that has the session's data key"
        )


def _trouble(session_id: str, what: str) -> CannotOpen:
    return CannotOpen(f"session {session_id!r} {what}; restore that from a backup")


def _gaps_in(values: list[Any]) -> Iterator[tuple[list[Any], int]]:
    for at, value in enumerate(values):
        if type(value) is list:
            yield from _gaps_in(value)
        elif type(value) is bytes and value[:1] == GAP:
            yield values, at

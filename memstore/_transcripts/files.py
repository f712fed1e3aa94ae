"""Paths and open files, as sources and as destinations."""

import codecs
import os
import re
import tempfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import IO, Any, TypeAlias

from memstore._errors import InvalidArgument
from memstore._types import File

_IN_MEMORY_BYTES = 2**20
SNAPSHOT_NAME = re.compile(r"(.+)_(\d{8}T\d{12}Z)\.jsonl")

Progress: TypeAlias = Callable[[int, int], object]
"""Is told how many entries are done, and of how many."""


def scratch_file() -> IO[bytes]:
    """Room for data of any size. It has no name on disk, so not even a crash leaves it behind."""
    return tempfile.SpooledTemporaryFile(_IN_MEMORY_BYTES)


def is_snapshot(file: File) -> bool:
    """Whether it has a name that `TranscriptManager` gives."""
    name = os.fspath(file) if isinstance(file, str | os.PathLike) else getattr(file, "name", None)
    return isinstance(name, str) and bool(SNAPSHOT_NAME.fullmatch(Path(name).name))


def _require(file: object, method: str) -> None:
    if not hasattr(file, method):
        raise InvalidArgument(f"file must be a path or an open file, not a {type(file).__name__}")


@contextmanager
def reading(file: File) -> Iterator[IO[Any]]:
    if isinstance(file, str | os.PathLike):
        with Path(file).open("rb") as opened:
            yield opened
    else:
        _require(file, "read")
        yield file


@contextmanager
def writing(file: File) -> Iterator[Callable[[bytes], object]]:
    """A function that takes whole lines. A path gets all of them or, on any error, stays as it was."""
    if not isinstance(file, str | os.PathLike):
        _require(file, "write")
        opened: Any = file
        yield (lambda data: opened.write(codecs.decode(data))) if is_for_text(opened) else opened.write
    else:
        with writing_to(Path(file)) as opened:
            yield opened.write


def is_for_text(opened: object) -> bool:
    return hasattr(opened, "encoding") and "b" not in getattr(opened, "mode", "")


def writing_to(path: Path) -> AbstractContextManager[IO[bytes]]:
    """A pipe or /dev/null must not be replaced by a file."""
    return path.open("wb") if path.exists() and not path.is_file() else _replacing(path.resolve())


@contextmanager
def _replacing(path: Path) -> Iterator[IO[bytes]]:
    try:
        descriptor, name = tempfile.mkstemp(dir=path.parent, prefix=".memstore-", suffix=".part")
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    try:
        with os.fdopen(descriptor, "wb") as temporary:
            yield temporary
            temporary.flush()
            os.fsync(descriptor)
        Path(name).replace(path)
    finally:
        Path(name).unlink(missing_ok=True)


def unwatched(done: int, total: int) -> None:
    pass

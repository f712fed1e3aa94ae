"""Where objects lie: a folder, or an object store. Each call blocks, and raises `Unavailable` if it fails."""

import os
import re
import secrets
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import timedelta
from pathlib import Path
from typing import Any, Protocol
from urllib.parse import unquote, urlsplit

from memstore._checks import require_extra
from memstore._errors import InvalidArgument, Unavailable
from memstore._forks import process_id

_EXAMPLES = "file:///FOLDER, s3://BUCKET/PREFIX, gs://BUCKET/PREFIX or az://CONTAINER/PREFIX"
_used_in: list[int] = []


class Place(Protocol):
    def put(self, path: str, data: bytes, *, replace: bool = False, is_first: bool = False) -> None:
        """It is durable once this returns. Unless it is to `replace` one, a crash may leave a part of it.

        Only a store's first may make the store's folder, so that nothing goes to a bare mount point.
        """

    def get(self, path: str) -> bytes | None: ...

    def each(self, folder: str, take: Callable[[str], object]) -> None:
        """Calls `take` with the path of every object under a folder, which may be ""."""

    def remove(self, paths: Sequence[str]) -> None:
        """One that is not there is no error."""


def place_at(url: str) -> Place:
    parts = urlsplit(url)
    scheme, has_more = parts.scheme.lower(), parts.query or parts.fragment or "@" in parts.netloc
    if scheme == "file" and parts.netloc in ("", "localhost") and parts.path[:1] == "/" and not has_more:
        return Folder(url, Path(unquote(parts.path)))
    if scheme in ("s3", "gs", "az") and parts.netloc and not has_more:
        return Bucket(parts._replace(scheme=scheme).geturl())
    raise InvalidArgument(
        f"the setting archive_url (MEMSTORE_ARCHIVE_URL) must be {_EXAMPLES}, with a full path and nothing "
        "more. Credentials and endpoints come from the environment, as AWS_ENDPOINT_URL does"
    )


def _failure(url: str, cause: str) -> Unavailable:
    return Unavailable(
        f"the archive at {url} cannot be used ({cause}); check that it is up, and that MEMSTORE_ARCHIVE_URL "
        "and this process's rights to it are right"
    )


def _sync(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


class Folder:
    def __init__(self, url: str, root: Path) -> None:
        self._url, self._root = url, root

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise _failure(self._url, error.strerror or type(error).__name__) from None

    def put(self, path: str, data: bytes, *, replace: bool = False, is_first: bool = False) -> None:
        target = self._root / path
        written = target.with_name(f".{secrets.token_hex(8)}") if replace else target
        with self._explaining():
            new = [folder for folder in target.parents if not folder.exists()]
            if is_first:
                target.parent.mkdir(parents=True, exist_ok=True)
            for below in reversed(Path(path).parents[:-2]):
                (self._root / below).mkdir(exist_ok=True)
            with written.open("xb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            if replace:
                written.replace(target)
            for folder in target.parents[: len(new) + 1]:
                _sync(folder)

    def get(self, path: str) -> bytes | None:
        with self._explaining(), suppress(FileNotFoundError):
            return (self._root / path).read_bytes()
        return None

    def each(self, folder: str, take: Callable[[str], object]) -> None:
        def complain(error: OSError) -> None:
            if not isinstance(error, FileNotFoundError):
                raise error

        with self._explaining():
            for parent, _, names in os.walk(self._root / folder, onerror=complain):
                for name in names:
                    take(Path(parent, name).relative_to(self._root).as_posix())

    def remove(self, paths: Sequence[str]) -> None:
        with self._explaining():
            for path in paths:
                (self._root / path).unlink(missing_ok=True)
        for folder in {(self._root / path).parent for path in paths}:
            with suppress(OSError):  # It has other objects, or has gone.
                _sync(folder)
                folder.rmdir()


class Bucket:
    def __init__(self, url: str) -> None:
        require_extra("archive", "the setting archive_url", "obstore")
        self._url = url
        self._store: Any = None

    @contextmanager
    def _using(self) -> Iterator[Any]:
        from obstore.exceptions import BaseError
        from obstore.store import from_url

        _used_in[:] = _used_in or [process_id()]
        if _used_in != [process_id()]:  # obstore's threads stayed in the parent, so it would hang.
            raise Unavailable(
                f"the archive at {self._url} was used before this process was forked, and its client cannot "
                "follow; read no archived message in the parent, or start processes with spawn"
            )
        try:
            self._store = self._store or from_url(
                self._url,
                retry_config={"max_retries": 3, "retry_timeout": timedelta(seconds=5)},
                client_options={
                    "connect_timeout": "2s",
                    "timeout": "30s",
                    # Giving any of these options hides the environment's.
                    "allow_http": os.environ.get("AWS_ALLOW_HTTP", "").lower() in ("true", "1"),
                },
            )
            yield self._store
        except BaseException as error:  # Its text may have a signed URL.
            if type(error).__name__ == "PanicException" or "BadScheme" in str(error):
                cause = "an endpoint or a credential is malformed, or http:// lacks AWS_ALLOW_HTTP=true"
                raise _failure(self._url, cause) from None
            if not isinstance(error, BaseError | OSError | ValueError):
                raise
            status = re.search(r"status code: (\d{3} [A-Za-z ]*[a-z])", str(error))
            raise _failure(self._url, status[1] if status else type(error).__name__) from None

    def put(self, path: str, data: bytes, *, replace: bool = False, is_first: bool = False) -> None:
        with self._using() as store:
            store.put(path, data, use_multipart=False)  # Parts that are left behind could not be erased.

    def get(self, path: str) -> bytes | None:
        with self._using() as store, suppress(FileNotFoundError):
            return bytes(store.get(path).bytes())
        return None

    def each(self, folder: str, take: Callable[[str], object]) -> None:
        with self._using() as store:
            for some in store.list(folder or None, chunk_size=1000):
                for each in some:
                    take(each["path"])

    def remove(self, paths: Sequence[str]) -> None:
        with self._using() as store:
            for path in paths:
                with suppress(FileNotFoundError):
                    store.delete(path)

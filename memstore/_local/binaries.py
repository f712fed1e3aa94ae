"""Finding a Redis server program, and installing one where there is none."""

import os
import re
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

from platformdirs import user_cache_path

from memstore._errors import Unavailable
from memstore._local.files import locked, make_private

_OLDEST_MAJOR = 7
_VERSION_TIMEOUT_S = 30
_DOWNLOAD_TIMEOUT_S = 600
_DOWNLOAD_SCRIPT = Path(__file__).with_name("download.py")
_WAYS_TO_GET_ONE = (
    f"Either put Redis {_OLDEST_MAJOR}+ or Valkey on PATH (`apt install redis-server`, `dnf install valkey`, "
    "`brew install redis`), or install memstore with its `local` extra, which downloads Redis from "
    "conda-forge on first use."
)


def server_binary() -> Path:
    """The server on PATH, else the one in the user's cache, which is installed if needed."""
    found, passed_over = _find()
    if found:
        return found
    try:
        return _install()
    except (Unavailable, OSError) as error:
        reasons = "; ".join([*passed_over, str(error)])
        raise Unavailable(f"No Redis server to start: {reasons}. {_WAYS_TO_GET_ONE}") from None


def cli_binary() -> Path | None:
    """The command-line client that goes with the server, if there is one. Installs nothing."""
    server, _ = _find()
    beside = [server.parent, server.resolve().parent] if server else []
    names = ["redis-cli", "valkey-cli"]
    if server and server.name == "valkey-server":
        names.reverse()
    return next(iter(_programs(names, [*beside, *_path()])), None)


def _path() -> list[Path]:
    # Absolute, because the server is started from its data directory.
    return [Path(entry).absolute() for entry in os.get_exec_path() if entry]


def _programs(names: list[str], directories: list[Path]) -> list[Path]:
    candidates = dict.fromkeys(directory / name for directory in directories for name in names)
    return [candidate for candidate in candidates if shutil.which(candidate)]


def _prefix() -> Path:
    return user_cache_path("memstore").absolute() / "redis"


def _find() -> tuple[Path | None, list[str]]:
    """The first usable server, and why each one before it was passed over."""
    passed_over: list[str] = []
    for binary in _programs(["redis-server", "valkey-server"], [*_path(), _prefix() / "bin"]):
        if (flaw := _flaw(binary)) is None:
            return binary, passed_over
        passed_over.append(f"{binary} {flaw}")
    return None, passed_over


def _flaw(binary: Path) -> str | None:
    try:
        result = subprocess.run(
            [binary, "--version"], stdin=subprocess.DEVNULL, capture_output=True, timeout=_VERSION_TIMEOUT_S
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return f"does not run ({error})"
    version = re.search(rb"\bv=((\d+)[\d.]*)", result.stdout)
    if version is None:
        return "does not report its version"
    if int(version[2]) < _OLDEST_MAJOR:
        return f"is version {version[1].decode()}, which is too old"
    return None


def _install() -> Path:
    if find_spec("rattler") is None:
        raise Unavailable("nothing usable is on PATH, and the `local` extra is not installed")
    prefix = _prefix()
    binary = prefix / "bin" / "redis-server"
    staging = prefix.with_name("staging")
    make_private(prefix.parent)
    with locked(prefix.with_name("install.lock")) as lock:
        if _flaw(binary) is None:  # Installed by whoever held the lock before.
            return binary
        print(f"memstore: installing Redis from conda-forge into {prefix}", file=sys.stderr)
        shutil.rmtree(staging, ignore_errors=True)  # Left by an install that was killed.
        try:
            _download(staging, prefix, lock)
            if flaw := _flaw(staging / "prefix" / binary.relative_to(prefix)):
                raise Unavailable(f"the downloaded server {flaw}")
            shutil.rmtree(prefix, ignore_errors=True)  # A damaged copy.
            (staging / "prefix").rename(prefix)  # So the cache holds a whole install or none.
        finally:
            shutil.rmtree(staging, ignore_errors=True)
    return binary


def _download(staging: Path, prefix: Path, lock: int) -> None:
    try:
        result = subprocess.run(
            [sys.executable, "-P", _DOWNLOAD_SCRIPT, f"redis-server>={_OLDEST_MAJOR}", staging, prefix],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=_DOWNLOAD_TIMEOUT_S,
            pass_fds=[lock],  # If this process is killed, the next install waits for the orphan.
        )
    except subprocess.TimeoutExpired:
        raise Unavailable(f"the download did not finish in {_DOWNLOAD_TIMEOUT_S} s") from None
    if result.returncode != 0:
        reason = " ".join(result.stderr.split()) or f"exit status {result.returncode}"
        raise Unavailable(f"the download failed ({reason})")

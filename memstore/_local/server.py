"""One detached Redis for each data directory.

Two file locks keep it so. The server inherits `server.lock` and holds it for as long as it lives,
which tells whether it is alive without trusting a pid. `control.lock` makes starts and stops take
turns, and `server.lock` is only ever touched under it.
"""

import fcntl
import hashlib
import os
import socket
import stat
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import quote

from platformdirs import user_data_path
from redis import Redis

from memstore._errors import InvalidArgument, Unavailable
from memstore._local.binaries import server_binary
from memstore._local.files import is_locked, locked, make_private, opened

_MAX_SOCKET_BYTES = 103  # The limit on macOS; Linux allows 107.
_SHORT_ROOT = Path("/tmp")  # Not TMPDIR or XDG_RUNTIME_DIR, which differ between one user's processes.
_PATIENCE_S = 30.0
_POLL_S = 0.01
_LOG_LINES = 4

_OPTIONS = {
    "port": "0",
    "unixsocketperm": "700",
    "appendonly": "yes",
    "appendfsync": "always",
    "save": "",
    "aof-use-rdb-preamble": "no",  # With a preamble, other versions and Valkey cannot load the data.
    "maxmemory-policy": "noeviction",
    "list-compress-depth": "32",  # As in deploy/redis/redis.conf.
    "daemonize": "yes",  # The server is then nobody's child to wait for.
}


class LocalServer:
    """The server of one data directory, whether or not it is running. Making one changes nothing."""

    def __init__(self, data_dir: Path | None = None) -> None:
        given = user_data_path("memstore") if data_dir is None else data_dir
        try:
            self.data_dir = given.expanduser().resolve()
        except (OSError, RuntimeError, ValueError) as error:
            raise _unusable(given, str(error)) from None
        self._lock = self.data_dir / "server.lock"
        self._log = self.data_dir / "server.log"
        self._pid_file = self.data_dir / "server.pid"

    @property
    def socket(self) -> Path:
        """In the data directory, unless a socket address or a URL cannot hold that path."""
        path = self.data_dir / "redis.sock"
        if len(bytes(path)) <= _MAX_SOCKET_BYTES and str(path).isprintable():
            return path
        return _short_directory() / f"{hashlib.sha256(bytes(self.data_dir)).hexdigest()[:24]}.sock"

    @property
    def url(self) -> str:
        return f"unix://{quote(str(self.socket))}"

    def is_running(self) -> bool:
        """Whether the server takes connections. It may still be loading its data."""
        return self._ask(b"") is not None

    def start(self) -> bool:
        """Return once the server serves data: True if this call started it."""
        with self._in_control():
            # A holder that is on its way out, such as a killed server's rewriting child, is waited for.
            if self._wait_until_ready():
                return False
            log_start = self._launch(server_binary())
            if not self._wait_until_ready():
                reason = (
                    "\n".join(self._logged(log_start).splitlines()[-_LOG_LINES:]) or "(nothing was logged)"
                )
                raise Unavailable(f"The local server did not start. Its log, {self._log}, ends:\n{reason}")
            if "Truncating the AOF" in self._logged(log_start):
                self._rewrite_file()
            return True

    def stop(self) -> bool:
        """Shut the server down, keeping its data, and wait until it has gone. False if it was not running."""
        if not os.path.exists(self._lock):  # noqa: PTH110 (Path.exists raises if it may not look)
            return False
        with self._in_control():
            was_running = False
            deadline = time.monotonic() + _PATIENCE_S
            while is_locked(self._lock):
                if time.monotonic() > deadline:
                    raise self._stuck("did not stop")
                was_running = True
                # NOSAVE skips only the snapshot: the AOF is still flushed. It also gets past a stuck script.
                self._ask(b"SHUTDOWN NOSAVE")
                time.sleep(_POLL_S)
            return was_running

    @contextmanager
    def _in_control(self) -> Iterator[None]:
        try:
            make_private(self.data_dir)
            with locked(self.data_dir / "control.lock"):
                yield
        except (FileExistsError, NotADirectoryError):
            raise _unusable(self.data_dir, "a file stands where a directory is needed") from None
        except OSError as error:
            raise _unusable(self.data_dir, str(error)) from None

    def _launch(self, binary: Path) -> int:
        """Start the server, and return where its part of the log begins."""
        make_private(self.socket.parent)
        self.socket.unlink(missing_ok=True)
        paths = {"dir": self.data_dir, "unixsocket": self.socket, "logfile": self._log}
        # Without a pid file of its own, a daemon would overwrite that of the system's Redis.
        options = {**_OPTIONS, **paths, "pidfile": self._pid_file}
        with opened(self._lock) as lock, opened(self._log) as log:
            log_start = os.fstat(log).st_size
            fcntl.flock(lock, fcntl.LOCK_EX)
            subprocess.run(
                [binary, *(word for name, value in options.items() for word in (f"--{name}", str(value)))],
                cwd=self.data_dir,
                env={**os.environ, "LC_ALL": "C"},  # Redis exits if the user's locale is not installed.
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=[lock],
                start_new_session=True,
                umask=0o077,
            )
        return log_start

    def _wait_until_ready(self) -> bool:
        """True once the server serves data; False once there is no server."""
        deadline = time.monotonic() + _PATIENCE_S
        while is_locked(self._lock):
            reply = self._ask(b"DBSIZE") or b""
            if reply.startswith(b":"):
                return True
            if reply.startswith(b"-LOADING"):  # Loading takes as long as the data needs.
                deadline = time.monotonic() + _PATIENCE_S
            elif time.monotonic() > deadline:
                raise self._stuck("is running but does not answer")
            time.sleep(_POLL_S)
        return False

    def _ask(self, command: bytes) -> bytes | None:
        """The first line of the reply, or None if the server cannot be reached. No command only connects."""
        with socket.socket(socket.AF_UNIX) as connection:
            connection.settimeout(_PATIENCE_S)
            try:
                connection.connect(bytes(self.socket))
                if not command:
                    return b""
                connection.sendall(command + b"\r\n")
                with connection.makefile("rb") as replies:
                    return replies.readline()
            except OSError:
                return None

    def _rewrite_file(self) -> None:
        """After a crash in mid-write, Redis can leave half a script in its file, and apply it later."""
        with Redis.from_url(self.url) as client:
            client.bgrewriteaof()
            pending = ("aof_rewrite_in_progress", "aof_rewrite_scheduled")
            while any(map(client.info("persistence").get, pending)):
                time.sleep(_POLL_S)

    def _logged(self, start: int) -> str:
        with self._log.open(errors="replace") as log:
            log.seek(start)
            return log.read().strip()

    def _stuck(self, problem: str) -> Unavailable:
        return Unavailable(
            f"The local server at {self.socket} {problem}. See {self._log}; "
            f"to end it yourself, its process id is in {self._pid_file}."
        )


def _short_directory() -> Path:
    """This user's directory for sockets. Anyone could have made it first, so it is checked at each use."""
    directory = _SHORT_ROOT / f"memstore-{os.geteuid()}"
    try:
        found = directory.lstat()
    except FileNotFoundError:
        return directory
    if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.geteuid() or found.st_mode & 0o077:
        raise Unavailable(
            f"{directory} cannot hold the local server's socket: it is not a directory private to you. "
            "Remove it, or set MEMSTORE_DATA_DIR to a shorter path."
        )
    return directory


def _unusable(data_dir: Path, reason: str) -> InvalidArgument:
    return InvalidArgument(
        f"Cannot keep the local server's data in {str(data_dir)!r}: {reason}. "
        "Set MEMSTORE_DATA_DIR to a directory that you can write to."
    )

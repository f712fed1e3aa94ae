"""Counts what crosses the network, and what Redis says that it did."""

import contextlib
import socket
import sys
import threading
import time
from collections.abc import Callable
from typing import Any, NamedTuple, Self


class Traffic(NamedTuple):
    round_trips: int
    bytes: int
    """In both directions."""


class Wire:
    """A proxy to a Redis on loopback. A round trip starts whenever a client speaks after the server has."""

    def __init__(self, port: int, delay: float = 0) -> None:
        self._port, self._delay = port, delay
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"redis://127.0.0.1:{self._listener.getsockname()[1]}/0"
        self._lock = threading.Lock()
        self._round_trips = self._bytes = 0

    def __enter__(self) -> Self:
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *exception: object) -> None:
        with contextlib.suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def traffic(self, action: Callable[[], object]) -> Traffic:
        self._round_trips = self._bytes = 0
        action()
        return Traffic(self._round_trips, self._bytes)

    def _accept(self) -> None:
        with contextlib.suppress(OSError):
            while True:
                threading.Thread(target=self._serve, args=self._listener.accept()[:1], daemon=True).start()

    def _serve(self, client: socket.socket) -> None:
        server = speaker = socket.create_connection(("127.0.0.1", self._port))

        def relay(source: socket.socket, sink: socket.socket) -> None:
            nonlocal speaker
            with contextlib.suppress(OSError):
                sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                while data := source.recv(2**20):
                    with self._lock:  # Counted before it is passed on, so a caller never misses its reply.
                        self._round_trips += (is_request := source is client and speaker is server)
                        self._bytes += len(data)
                        speaker = source
                    if is_request and self._delay:
                        time.sleep(self._delay)
                    sink.sendall(data)
                sink.shutdown(socket.SHUT_RDWR)

        with client, server:
            threading.Thread(target=relay, args=(server, client), daemon=True).start()
            relay(client, server)


class Work(NamedTuple):
    commands: int
    """With those that scripts ran."""
    script_seconds: float


def _work_so_far(db: Any) -> Work:
    stats = db.info("commandstats")
    stats.pop("cmdstat_info", None)
    scripts = [stat for name, stat in stats.items() if name.startswith(("cmdstat_eval", "cmdstat_fcall"))]
    return Work(
        sum(stat["calls"] for stat in stats.values()),
        sum(stat["usec"] for stat in scripts) / 1e6,
    )


def server_work(db: Any, action: Callable[[], object]) -> Work:
    """What the server did during `action`, by its own count."""
    before = _work_so_far(db)
    action()
    after = _work_so_far(db)
    return Work(after.commands - before.commands, after.script_seconds - before.script_seconds)


def server_cpu(db: Any) -> float:
    """The seconds of processor time that Redis has used, on its network and its disk too."""
    cpu = db.info("cpu")
    return float(cpu["used_cpu_sys"] + cpu["used_cpu_user"])


def memory_of(db: Any, pattern: str) -> int:
    """The bytes of the keys that match, by the server's own count."""
    return sum(db.memory_usage(key, samples=0) or 0 for key in db.scan_iter(pattern, count=1_000))


def calls_of(db: Any, command: str) -> int:
    """How often the server has run a command."""
    return int(db.info("commandstats").get(f"cmdstat_{command}", {}).get("calls", 0))


if __name__ == "__main__":  # PORT DELAY. It prints its URL, and serves until its input ends.
    with Wire(int(sys.argv[1]), float(sys.argv[2])) as wire:
        print(wire.url)
        sys.stdin.read()

"""The Redis and the processes that a run owns."""

import os
import random
import re
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, chdir, contextmanager
from pathlib import Path
from typing import Any, TypeVar

import redis

from memstore._local import server_binary

T = TypeVar("T")
ROOT = Path(__file__).parents[2]
_order = random.Random(0)


class Invalid(Exception):
    """The run did not do what it meant to measure, so it has no figure to give."""


class Skipped(Exception):
    """A section lacks something that it needs."""


def require(condition: object, problem: str) -> None:
    if not condition:
        raise Invalid(problem)


def wait_until(condition: Callable[[], T | None], what: str, seconds: float = 300) -> T:
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        require(time.monotonic() < deadline, f"gave up waiting for {what}")
        time.sleep(0.02)
    return value


def shuffled(items: Iterable[T]) -> list[T]:
    """A new order each time, so that nobody always runs after the same neighbour."""
    order = list(items)
    _order.shuffle(order)
    return order


def peak_megabytes(pid: int) -> float:
    """The most memory that a process has had resident, by Linux's count."""
    status = Path(f"/proc/{pid}/status").read_text()
    return max(map(int, re.findall(r"Vm(?:HWM|RSS):\s*(\d+)", status))) * 1024 / 1e6


class Child:
    """A process with its output in a file. It is killed at the end of a `with` block."""

    def __init__(self, command: list[Any], folder: Path, env: dict[str, str]) -> None:
        with tempfile.NamedTemporaryFile(dir=folder, suffix=".log", delete=False) as log:
            self._log = Path(log.name)
            self.process = subprocess.Popen(
                list(map(str, command)), env=os.environ | env, stdin=subprocess.PIPE, stdout=log, stderr=log
            )

    def __enter__(self) -> "Child":
        return self

    def __exit__(self, *exception: object) -> None:
        with self.process:
            self.process.kill()

    @property
    def output(self) -> str:
        return self._log.read_text(errors="replace")

    def wait_for(self, text: str) -> None:
        wait_until(lambda: self.process.poll() is not None or text in self.output, repr(text))
        require(text in self.output, f"a process ended before it printed {text!r}:\n{self.output[-2000:]}")

    def close_input(self) -> None:
        assert self.process.stdin
        self.process.stdin.close()

    def finish(self) -> str:
        require(self.process.wait(300) == 0, f"a process failed:\n{self.output[-2000:]}")
        return self.output

    def cpu_seconds(self) -> float:
        fields = Path(f"/proc/{self.process.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


class Bench:
    def __init__(self, port: int, folder: Path, quick: bool, data: Path | None) -> None:
        self.port, self.folder, self.quick, self.data = port, folder, quick, data
        self.url = self.database(0)
        self.db: Any = redis.Redis.from_url(self.url, socket_timeout=120)

    def database(self, number: int) -> str:
        return f"redis://127.0.0.1:{self.port}/{number}"

    def size(self, full: T, quick: T) -> T:
        return quick if self.quick else full

    def reset(self) -> None:
        """Empty the server and its append-only file."""
        self.db.flushall()
        self.db.bgrewriteaof()
        wait_until(lambda: not self.db.info("persistence")["aof_rewrite_in_progress"], "the AOF's rewrite")

    def python(self, *arguments: Any, **env: str) -> Child:
        paths = os.pathsep.join(map(str, (ROOT, ROOT / "workers")))
        defaults = {"MEMSTORE_REDIS_URL": self.url, "PYTHONPATH": paths, "PYTHONUNBUFFERED": "1"}
        return Child([sys.executable, *arguments], self.folder, defaults | env)

    @contextmanager
    def workers(self, number: int, *options: Any, **env: str) -> Iterator[list[Child]]:
        """Running `memstore worker` processes. At the end they commit the summaries under way, and exit."""
        with ExitStack() as stack:
            command = ("-m", "memstore", "worker", *options)
            workers = [stack.enter_context(self.python(*command, **env)) for _ in range(number)]
            for worker in workers:
                worker.wait_for("worker started")
            yield workers
            for worker in workers:
                worker.process.terminate()
            for worker in workers:
                worker.finish()


@contextmanager
def open_bench(quick: bool, data: Path | None) -> Iterator[Bench]:
    """Start Redis, in a folder and an environment where none of the user's settings or keys apply."""
    for name in list(os.environ):
        if name.startswith(
            ("MEMSTORE_", "ANTHROPIC_", "OPENAI_", "LANGCHAIN_", "LANGSMITH_", "PYTHONDONTWRITE")
        ):
            del os.environ[name]
    os.environ.update(OPENAI_AGENTS_DISABLE_TRACING="1", no_proxy="127.0.0.1")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    listen = ["--bind", "127.0.0.1", "--port", port]
    durable = ["--appendonly", "yes", "--auto-aof-rewrite-percentage", 0, "--save", ""]
    with (
        tempfile.TemporaryDirectory(prefix="memstore-bench-") as folder,
        chdir(folder),
        Child([server_binary(), *listen, *durable], Path(folder), {}) as server,
    ):
        server.wait_for("Ready to accept connections")
        yield Bench(port, Path(folder), quick, data)

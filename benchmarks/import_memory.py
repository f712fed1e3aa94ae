"""Peak memory and time of `memstore import` and `export`, by the size and format of the file.

    python benchmarks/import_memory.py --megabytes 100 1000

It needs twice the largest size on disk, and a little over that size in memory for Redis.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import redis
from _common import throwaway_server

TEXT = "The crates were weighed, sealed and moved to the loading bay before noon. " * 27


def message(n: int) -> dict[str, object]:
    return {"role": "assistant" if n % 2 else "user", "content": f"{n}: {TEXT}"}


def event(n: int) -> dict[str, object]:
    links = {"uuid": f"{n:036}", "parentUuid": f"{n - 1:036}" if n else None}
    return {"type": message(n)["role"], **links, "message": message(n) | {"id": f"msg_{n}"}}


# The opening, the items, what goes between them, and the close.
FORMATS: dict[str, tuple[str, Callable[[int], object], str, str]] = {
    "lines": ("", message, "\n", "\n"),
    "document": ('{"messages":[', message, ",", "]}"),
    "claude-code": ("", event, "\n", "\n"),
}


def write_file(path: Path, name: str, size: int) -> None:
    opening, item, between, close = FORMATS[name]
    with path.open("w") as file:
        written, n = file.write(opening), 0
        while written < size:
            written += file.write(between * bool(n) + json.dumps(item(n)))
            n += 1
        file.write(close)


def measure(label: str, url: str, *arguments: str | Path) -> None:
    started = time.monotonic()
    process = subprocess.Popen(
        [sys.executable, "-m", "memstore", *arguments],
        env=os.environ | {"MEMSTORE_REDIS_URL": url},
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
    )
    _, status, usage = os.wait4(process.pid, 0)
    if status and process.stderr:
        raise SystemExit(process.stderr.read().decode())
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6
    cpu, wall = usage.ru_utime + usage.ru_stime, time.monotonic() - started
    print(f"{label:<32} peak {peak:5.1f} MB   CPU {cpu:6.1f} s   wall {wall:6.1f} s", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--megabytes", type=int, nargs="+", default=[100, 1000])
    parser.add_argument("--formats", nargs="+", choices=FORMATS, default=list(FORMATS))
    options = parser.parse_args()
    with throwaway_server() as url, redis.Redis.from_url(url) as db, tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "transcript")
        for megabytes in options.megabytes:
            for name in options.formats:
                write_file(path, name, megabytes * 10**6)
                measure(f"{megabytes} MB, import {name}", url, "import", path, "--session", "s")
                if name == "lines":
                    measure(f"{megabytes} MB, export", url, "export", "s", "--output", path)
                    db.flushall(asynchronous=True)
                    measure(f"{megabytes} MB, import that export", url, "import", path)
                db.flushall(asynchronous=True)


if __name__ == "__main__":
    main()

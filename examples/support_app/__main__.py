"""Runs two replicas of the support app and a worker on this machine, until Ctrl-C."""

import argparse
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path

from dotenv import load_dotenv

from memstore import MemStore, MemStoreError, Unavailable
from memstore.testing import StandIn

from .stand_in import respond

HOST = "127.0.0.1"  # The app has no login, so only this machine may reach it.
FOLDER = Path(__file__).parent
SERVE = ["uvicorn", f"{FOLDER.name}.app:app", "--app-dir", str(FOLDER.parent), "--log-level", "warning"]


def free_port(wanted: int) -> int:
    try:
        with socket.create_server((HOST, wanted)) as listener:
            return int(listener.getsockname()[1])
    except OSError as error:
        sys.exit(f"Port {wanted} cannot be used ({error.strerror}). Choose others with --ports.")


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


def start_redis(started: ExitStack) -> None:
    """A Redis that is set, or a local server that is up already, is used and left running."""
    try:
        MemStore().close()
    except Unavailable:
        started.callback(subprocess.run, [sys.executable, "-m", "memstore", "down"])
        MemStore.local().close()


def start(started: ExitStack, *module: str) -> subprocess.Popen[bytes]:
    """In a session of its own, so that Ctrl-C reaches only us, and we stop things in order."""
    child = subprocess.Popen([sys.executable, "-m", *module], start_new_session=True)
    started.callback(child.kill)  # For a second Ctrl-C, which cuts the wait short.
    started.callback(child.wait)
    started.callback(child.terminate)
    return child


def pause(children: list[subprocess.Popen[bytes]]) -> None:
    time.sleep(0.1)
    if any(child.poll() is not None for child in children):
        sys.exit("A replica or the worker has exited, so the rest were stopped.")


def serve(started: ExitStack, ports: list[int]) -> None:
    load_dotenv(".env")
    os.environ.setdefault("MEMSTORE_PREFIX", "support")  # So that this worker leaves your other sessions be.
    os.environ.setdefault("MEMSTORE_LOG_LEVEL", "error")
    if not os.environ.get("ANTHROPIC_API_KEY"):
        print("ANTHROPIC_API_KEY is not set, so a stand-in plays the model.", flush=True)
        os.environ.update(started.enter_context(StandIn(respond)).env, MEMSTORE_SUMMARIZER="extractive")
    start_redis(started)
    children = [start(started, "memstore", "worker")]
    children += [start(started, *SERVE, "--host", HOST, "--port", str(port)) for port in ports]
    while not all(map(is_listening, ports)):
        pause(children)
    for number, port in enumerate(ports, 1):
        print(f"Replica {number}: http://{HOST}:{port}")
    print("Open the same conversation on both. There is no login. Ctrl-C stops it all.", flush=True)
    while True:
        pause(children)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ports", type=int, nargs=2, default=[8001, 8002], help="0 takes any free port")
    ports = [free_port(port) for port in parser.parse_args().ports]
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    try:
        with suppress(KeyboardInterrupt), ExitStack() as started:
            serve(started, ports)
    except MemStoreError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()

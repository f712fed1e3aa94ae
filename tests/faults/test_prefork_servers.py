"""`support/wsgi_app.py` under real servers that import it once and then fork."""

import contextlib
import http.client
import itertools
import signal
import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from support.servers import free_port
from support.waiting import wait_until

WORKERS, CLIENTS, BATCH = 3, 6, 60
UWSGI = Path(sys.executable).with_name("uwsgi")
SERVERS = {  # uWSGI forks in C, where Python's hooks do not run.
    "uwsgi": lambda address: [
        *("-c", "import os, sys; os.execv(sys.argv[1], sys.argv[1:])", UWSGI, "--home", sys.prefix),
        *("--master", "--need-app", "--processes", WORKERS),
        *("--http-socket", address, "--module", "support.wsgi_app"),
    ],
    "gunicorn": lambda address: [
        *("-m", "gunicorn", "--preload", "--workers", WORKERS, "--timeout", 0, "--no-control-socket"),
        *("--bind", address, "support.wsgi_app"),
    ],
}


@pytest.fixture(params=SERVERS)
def port(request, processes):
    if request.param == "uwsgi" and not UWSGI.exists():
        pytest.skip("uWSGI is not installed; `.venv-dev/bin/pip install uwsgi` compiles it")
    port = free_port()
    server = processes.python(*SERVERS[request.param](f"127.0.0.1:{port}"))

    def listens():
        assert server.poll() is None, server.output
        with contextlib.suppress(ConnectionError), socket.create_connection(("127.0.0.1", port)):
            return True

    try:
        wait_until(listens, "the server to listen")
        yield port
    finally:
        server.send_signal(signal.SIGINT)  # Both then end their workers, which SIGKILL would leave behind.
        server.wait(60)
        print(server.output)


def post(port, path):
    """The pid that acknowledged it, or None."""
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=150)) as connection:
        connection.request("POST", path)
        with contextlib.suppress(http.client.RemoteDisconnected):  # uWSGI's answer to an exception.
            response = connection.getresponse()
            return int(response.read()) if response.status == 200 else None


def test_an_app_under_a_prefork_server_loses_nothing(port, sync_store):
    served, numbers = {}, itertools.count()

    def every_worker_has_served():
        paths = [f"/{'append' if n % 3 else 'turn'}/{n}" for n in itertools.islice(numbers, BATCH)]
        served.update(zip(paths, pool.map(lambda path: post(port, path), paths), strict=True))
        return len(set(served.values()) - {None}) >= WORKERS

    with ThreadPoolExecutor(CLIENTS) as pool:
        wait_until(every_worker_has_served, "every worker to serve", 120)

    imported, *stored = [entry.message["content"] for entry in sync_store.session("chat").history()]
    assert int(imported.removeprefix("imported by ")) not in served.values()
    acknowledged = [path.split("/")[1:] for path, pid in served.items() if pid]
    turns = {text: f"reply to {text}" for action, text in acknowledged if action == "turn"}
    expected = [*(text for _, text in acknowledged), *turns.values()]
    lost = set(expected) - set(stored)
    assert not lost, f"{len(lost)} of {len(expected)} acknowledged messages were not stored"
    assert len(acknowledged) == len(served)
    assert sorted(stored) == sorted(expected)
    in_turns = [text for text in stored if text in turns or text in turns.values()]
    assert in_turns[1::2] == [turns[prompt] for prompt in in_turns[::2]]

"""A real Redis on loopback, and a proxy that loses its replies."""

import collections
import contextlib
import random
import socket
import subprocess
import threading

import redis

from memstore._local import server_binary
from support.waiting import wait_until

_GIVEN = collections.deque(maxlen=100)
"""A topology chooses all its ports before it starts a server."""


def free_port():
    """Below the range of outgoing connections, which could take it while its server restarts."""
    while True:
        port = random.SystemRandom().randrange(10_000, 32_000)
        with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", port)):
            if port not in _GIVEN:
                _GIVEN.append(port)
                return port


class RedisServer:
    def __init__(self, directory, *options):
        self.port = free_port()
        self.url = f"redis://127.0.0.1:{self.port}/0"
        listen = ["--bind", "127.0.0.1", "--port", str(self.port)]
        self._command = [server_binary(), *listen, "--dir", directory, "--save", "", *options]
        self.env = {}
        """The settings that memstore needs besides `url`."""

    def client(self):
        """A plain client that may do anything."""
        return redis.Redis.from_url(
            f"redis://127.0.0.1:{self.port}",
            decode_responses=True,
            encoding_errors="backslashreplace",
            socket_timeout=20,
        )

    def empty(self):
        with self.client() as client:
            client.flushall()

    @property
    def is_running(self):
        return self._process.poll() is None

    def _answers(self):
        try:
            with self.client() as client:
                return client.ping()
        except redis.AuthenticationError:
            return True
        except redis.ConnectionError:
            return False

    def start(self, *options):
        self._process = subprocess.Popen([*self._command, *options], stdout=subprocess.DEVNULL)
        wait_until(self._answers, "Redis to start")

    def kill(self):
        self._process.kill()
        self._process.wait()

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *exception):
        self.kill()


class LossyProxy:
    """Passes everything on. While `lose(request)` is true, Redis runs it and the client is cut off."""

    def __init__(self, port):
        self.port = port
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"redis://127.0.0.1:{self._listener.getsockname()[1]}/0"
        self.lose = lambda request: False
        self.lost = 0

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *exception):
        with contextlib.suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                threading.Thread(target=self._serve, args=self._listener.accept()[:1], daemon=True).start()

    def _serve(self, client):
        losing = threading.Event()

        def replies():
            with contextlib.suppress(OSError):
                while (data := server.recv(2**16)) and not losing.is_set():
                    client.sendall(data)
                self.lost += losing.is_set()
                client.shutdown(socket.SHUT_RDWR)

        with (
            client,
            socket.create_connection(("127.0.0.1", self.port)) as server,
            contextlib.suppress(OSError),
        ):
            threading.Thread(target=replies, daemon=True).start()
            while data := client.recv(2**20):
                if self.lose(data):
                    losing.set()
                server.sendall(data)
            server.shutdown(socket.SHUT_RDWR)

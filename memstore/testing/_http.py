"""The stand-in's transport: a threaded HTTP/1.1 server on the loopback interface."""

import json
import socket
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any

from memstore.testing._schema import Json

_POLL_SECONDS = 0.02


class Exchange(BaseHTTPRequestHandler):
    """One connection, and the ways to answer the request that is on it."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True  # Headers and body are two writes: Nagle would hold the second for 40 ms.
    server: "Listener"

    def handle(self) -> None:
        with suppress(ConnectionError):  # Clients time out and get killed: that is what tests are for.
            super().handle()

    def do_POST(self) -> None:
        length = int(self.headers.get("Content-Length", 0))
        body = self.rfile.read(length)
        if len(body) == length:  # Otherwise the client went away while sending.
            self.server.answer(self, body)

    def log_message(self, format: str, *args: Any) -> None:
        """Keep quiet."""

    def wait(self, seconds: float) -> None:
        if self.server.closing.wait(seconds):
            raise ConnectionAbortedError

    def drop(self) -> None:
        self.close_connection = True

    def send_json(self, status: int, body: Json, headers: Mapping[str, str] | None = None) -> None:
        data = json.dumps(body).encode()
        self._start(status, "application/json", {"Content-Length": str(len(data)), **(headers or {})})
        self.wfile.write(data)

    def start_stream(self) -> None:
        self._start(200, "text/event-stream", {"Transfer-Encoding": "chunked"})

    def send_event(self, event: Json, *, last: bool = False) -> None:
        data = f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode()
        self.wfile.write(b"%x\r\n%b\r\n%b" % (len(data), data, b"0\r\n\r\n" if last else b""))

    def _start(self, status: int, content_type: str, headers: Mapping[str, str]) -> None:
        self.send_response(status)
        for name, value in {"Content-Type": content_type, **headers}.items():
            self.send_header(name, value)
        self.end_headers()


class Listener(ThreadingTCPServer):
    """Serves on a free port from the moment that it is made."""

    daemon_threads = True
    request_queue_size = 1024

    def __init__(self, answer: Callable[[Exchange, bytes], None]) -> None:
        super().__init__(("127.0.0.1", 0), Exchange)
        self.answer = answer
        self.closing = threading.Event()
        self._connections: set[socket.socket] = set()
        threading.Thread(target=self.serve_forever, args=(_POLL_SECONDS,), daemon=True).start()

    def process_request(self, request: Any, client_address: Any) -> None:
        self._connections.add(request)
        super().process_request(request, client_address)

    def close_request(self, request: Any) -> None:
        self._connections.discard(request)
        super().close_request(request)

    def close(self) -> None:
        """Stop listening, and cut idle connections and delayed requests short."""
        self.closing.set()
        self.shutdown()
        self.server_close()
        for connection in self._connections.copy():
            with suppress(OSError):  # Its own thread may have closed it meanwhile.
                connection.shutdown(socket.SHUT_RDWR)

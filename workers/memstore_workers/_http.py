"""A worker's HTTP endpoint: /metrics, /healthz and /readyz."""

import socket
import socketserver
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from prometheus_client import CollectorRegistry, MetricsHandler

from memstore import InvalidArgument
from memstore_workers._health import Health


class _Handler(MetricsHandler):
    server: "_Server"
    timeout = 10  # A client that says nothing does not keep its thread.

    def do_GET(self) -> None:
        path, health = self.path.partition("?")[0], self.server.health
        if path == "/metrics":
            self.registry = self.server.registry
            super().do_GET()
        elif probe := {"/healthz": health.why_not_alive, "/readyz": health.why_not_ready}.get(path):
            trouble = probe()
            self._say(503 if trouble else 200, trouble or "ok")
        else:
            self._say(404, "the paths are /metrics, /healthz and /readyz")

    def _say(self, status: int, text: str) -> None:
        self.send_response(status)
        self.send_header("Content-Type", "text/plain; charset=utf-8")
        self.end_headers()
        self.wfile.write(f"{text}\n".encode())


class _Server(socketserver.ThreadingTCPServer):
    """Not http.server's, which looks its own name up in DNS before it listens."""

    allow_reuse_address = daemon_threads = True
    request_queue_size = 32

    def __init__(self, host: str, port: int, health: Health, registry: CollectorRegistry) -> None:
        self.health, self.registry = health, registry
        self.address_family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        super().__init__(address, _Handler)  # type: ignore[arg-type]

    def finish_request(self, request: Any, client_address: Any) -> None:
        try:
            super().finish_request(request, client_address)
        except OSError:  # A probe that hung up is not worth a traceback.
            return


@contextmanager
def serving(host: str, port: int, health: Health, registry: CollectorRegistry) -> Iterator[str]:
    """Serves from a thread, and gives the URL of the metrics."""
    try:
        server = _Server(host, port, health, registry)
    except (OSError, UnicodeError) as error:
        raise InvalidArgument(
            f"cannot serve metrics on port {port} of {host!r} ({getattr(error, 'strerror', None) or error}); "
            "change --metrics-port (0 takes any free one) or --metrics-host, or set MEMSTORE_METRICS=false"
        ) from None
    with server:
        threading.Thread(target=server.serve_forever, args=(0.2,), name="memstore-http", daemon=True).start()
        try:
            yield f"http://{f'[{host}]' if ':' in host else host}:{server.server_address[1]}/metrics"
        finally:
            server.shutdown()

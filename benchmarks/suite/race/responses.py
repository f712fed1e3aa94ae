"""A stand-in for as much of OpenAI's Responses API as the race needs."""

import json
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from uuid import uuid4

from benchmarks.suite.race.ledger import Ledger, labelled, labels

_USAGE = {
    "input_tokens": 1,
    "output_tokens": 1,
    "total_tokens": 2,
    "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
    "output_tokens_details": {"reasoning_tokens": 0},
}


def _next_item(items: list[Any]) -> dict[str, Any]:
    """A call for a question, and an answer for a result."""
    turn, _, part = labels(items[-1])[0].rpartition("-")
    if part == "q":
        arguments = json.dumps({"query": labelled(turn, "c")})
        return {"type": "function_call", "call_id": f"call_{turn}", "name": "look_up", "arguments": arguments}
    text = {"type": "output_text", "text": labelled(turn, "a"), "annotations": []}
    return {"type": "message", "role": "assistant", "status": "completed", "content": [text]}


@contextmanager
def responses_api(ledger: Ledger) -> Iterator[str]:
    """Serve on loopback, and give the base URL."""
    exchanges: dict[str, list[Any]] = {}

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            items = exchanges.get(request.get("previous_response_id"), []) + request.get("input", [])
            if self.path.endswith("/compact"):
                item = {"type": "compaction", "encrypted_content": ledger.summarize(items, items)}
            else:
                item = _next_item(items)
            reply = {"id": f"resp_{uuid4().hex}", "created_at": 0, "status": "completed", "usage": _USAGE}
            exchanges[str(reply["id"])] = [*items, item]
            body = json.dumps({**reply, "output": [{"id": f"item_{uuid4().hex}", **item}]}).encode()
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *arguments: Any) -> None:
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_address[1]}/v1"
        finally:
            server.shutdown()

"""The demo's child processes. Each prints JSON lines, and ends when its standard input does."""

import contextlib
import json
import queue
import subprocess
import sys
import threading
from collections import deque
from typing import Any, NamedTuple, Self

from memstore._errors import MemStoreError

_LAST_LINES = 12


class Event(NamedTuple):
    child: str
    action: str
    fields: dict[str, Any]


class Children:
    """Leaving the `with` block kills those that are still running."""

    def __init__(self, env: dict[str, str]) -> None:
        self._env = env
        self._processes: dict[str, subprocess.Popen[bytes]] = {}
        self._events: queue.SimpleQueue[Event] = queue.SimpleQueue()
        self._dismissed = False
        self.running = 0

    def start(self, name: str, module: str, *arguments: str) -> None:
        self._processes[name] = subprocess.Popen(
            [sys.executable, "-P", "-m", module, *arguments],  # -P: the user's files shadow no module.
            env=self._env,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
        self.running += 1
        threading.Thread(target=self._listen, args=[name], daemon=True).start()

    def _listen(self, name: str) -> None:
        process = self._processes[name]
        assert process.stdout
        other_lines: deque[bytes] = deque(maxlen=_LAST_LINES)
        with process.stdout as lines:
            for line in lines:
                try:
                    fields = json.loads(line)
                    self._events.put(Event(name, fields["action"], fields))
                except (ValueError, TypeError, KeyError):
                    other_lines.append(line)
        output = b"".join(other_lines).decode(errors="replace").strip()
        self._events.put(Event(name, "exited", {"code": process.wait(), "output": output}))

    def send(self, name: str, value: Any) -> None:
        stdin = self._processes[name].stdin
        assert stdin
        with contextlib.suppress(BrokenPipeError):  # It has died, which `next_event` will report.
            stdin.write(json.dumps(value).encode() + b"\n")
            stdin.flush()

    def next_event(self, seconds: float) -> Event | None:
        """The next line from any child, if one comes in time. Raises if a child has failed."""
        try:
            event = self._events.get(timeout=max(0, seconds))
        except queue.Empty:
            return None
        if event.action == "exited":
            self.running -= 1
            code, output = event.fields["code"], event.fields["output"]
            if code or not self._dismissed:
                how = f"was killed by signal {-code}" if code < 0 else f"exited with status {code}"
                raise MemStoreError(f"the demo's {event.child} {how}" + (f":\n{output}" if output else ""))
        return event

    def dismiss(self) -> None:
        """Have all of them finish what they are doing, and exit."""
        self._dismissed = True
        for process in self._processes.values():
            assert process.stdin
            with contextlib.suppress(BrokenPipeError):
                process.stdin.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        for process in self._processes.values():
            process.kill()
        self.dismiss()
        for process in self._processes.values():
            process.wait()

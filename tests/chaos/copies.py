"""How an agent copies its own process when the harness asks.

The harness writes the way into the file `copy`. The agent and its copy then report in the folder `copying`:
`pid` holds the copy's, and `born`, `wrote` and `ended` appear as the copy gets that far.
"""

import contextlib
import ctypes
import os
import select
import socket
import stat
import threading
import traceback
from pathlib import Path


def _fork_in_c():
    """As uWSGI does. No hook of `os.register_at_fork` runs."""
    return ctypes.PyDLL(None).fork()


def _snapshot():
    """As a VM that is restored beside its original: the pid is the same, and the connections are dead."""
    pid = os.getpid()
    if child := _fork_in_c():
        return child
    os.getpid = lambda: pid
    for descriptor in [int(path.name) for path in Path("/dev/fd").iterdir()]:
        with contextlib.suppress(OSError):  # The listing's own is closed by now.
            _detach(descriptor)
    return 0


def _detach(descriptor):
    """Put something else under this number, so that nothing done to it reaches the original."""
    kind = stat.S_IFMT(os.fstat(descriptor).st_mode)
    if kind == stat.S_IFSOCK:
        dead, peer = socket.socketpair()
        with dead, peer:
            dead.setblocking(os.get_blocking(descriptor))
            os.dup2(dead.fileno(), descriptor)
    elif not kind and hasattr(select, "epoll"):  # An event loop's selector.
        with select.epoll() as selector:
            os.dup2(selector.fileno(), descriptor)


WAYS = {"python": os.fork, "in a turn": os.fork, "c": _fork_in_c, "snapshot": _snapshot}
# After a fork in C, CPython can hang if a thread was waiting for the GIL. And no fork copies threads, as
# a real snapshot does. So these wait until the process is at rest, and the others fork it in full flight.
AT_REST = ("c", "snapshot")


class Copier:
    """One for each agent process."""

    def __init__(self, directory):
        self._request, self._reports = directory / "copy", directory / "copying"
        self.may_run = threading.Event()
        """Cleared to have the other clients rest between two actions."""
        self.may_run.set()
        self.resting = set()

    def ask(self, way):
        """For the harness, as are `withdraw` and `pid`."""
        self._reports.mkdir(exist_ok=True)
        for report in list(self._reports.iterdir()):
            report.unlink()
        self._request.write_text(way)

    def withdraw(self):
        """False if an agent has taken the request."""
        with contextlib.suppress(FileNotFoundError):
            self._request.unlink()
            return True
        return False

    def pid(self):
        return self.has("pid") and int((self._reports / "pid").read_text() or 0)

    def take_request(self, *ways):
        """The way that is asked for, if it is one of these and no other agent was quicker."""
        with contextlib.suppress(FileNotFoundError):
            if (way := self._request.read_text()) in ways:
                self._request.unlink()
                return way
        return None

    def is_at_rest(self, others):
        busy = any(thread.name.startswith("memstore") for thread in threading.enumerate())
        return len(self.resting) == others and not busy

    def report(self, what):
        (self._reports / what).touch()

    def has(self, what):
        return (self._reports / what).exists()

    def copy(self, way, live):
        """Returns only in the original. The copy runs `live` on a new thread, where no event loop runs."""
        if pid := WAYS[way]():
            (self._reports / "pid").write_text(str(pid))
            return

        def run():
            self.report("born")
            try:
                live()
            except BaseException:
                traceback.print_exc()  # Into the agent's log, where the harness finds it.

        try:
            thread = threading.Thread(target=run)
            thread.start()
            thread.join()
            self.report("ended")
        finally:
            os._exit(0)

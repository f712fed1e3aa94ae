"""What surrounds a command that reads or writes a file: its progress, its errors and being stopped."""

import signal
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from memstore import InvalidArgument
from memstore._transcripts import files

if TYPE_CHECKING:
    from rich.progress import Progress

_QUIET_SECONDS = 0.5


class Bar:
    """Appears on a terminal once the work has lasted a moment."""

    def __init__(self, *, hidden: bool) -> None:
        self._from = float("inf") if hidden or not sys.stderr.isatty() else time.monotonic() + _QUIET_SECONDS
        self._progress: Progress | None = None

    def shower(self, label: str) -> files.Progress:
        def show(done: int, total: int) -> None:
            if time.monotonic() >= self._from:
                progress = self._progress or self._start()
                progress.update(progress.task_ids[0], description=label, completed=done, total=total or None)

        return show

    def _start(self) -> "Progress":
        from rich.console import Console
        from rich.progress import Progress

        self._progress = Progress(console=Console(stderr=True), transient=True, redirect_stdout=False)
        self._progress.add_task("", total=None)
        self._progress.start()
        return self._progress

    def stop(self) -> None:
        if self._progress:
            self._progress.stop()


@contextmanager
def transfer(*, hidden: bool = False) -> Iterator[Bar]:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that what is half made is removed.
    bar = Bar(hidden=hidden)
    try:
        yield bar
    except (FileNotFoundError, IsADirectoryError, NotADirectoryError, PermissionError) as error:
        raise InvalidArgument(f"{str(error.filename)!r}: {error.strerror}") from None
    finally:
        bar.stop()

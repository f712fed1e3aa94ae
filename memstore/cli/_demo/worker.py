"""Runs `memstore worker`, and stops it when standard input ends, so that it cannot outlive the demo."""

import os
import signal
import sys
import threading

from memstore.cli import main


def _stop_at_end_of_input() -> None:
    os.read(sys.stdin.fileno(), 1)
    os.kill(os.getpid(), signal.SIGTERM)


if __name__ == "__main__":
    threading.Thread(target=_stop_at_end_of_input, daemon=True).start()
    sys.argv.insert(1, "worker")
    main()

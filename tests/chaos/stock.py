"""A stock `rq worker`, and what a supervisor does for it."""

import signal

from chaos.patience import soon

NAME = "stock"
"""The model that it asks for, and so the `model` of its summaries."""


class StockWorker:
    """`start` takes Python's arguments, and gives a process that has memstore's settings."""

    def __init__(self, start, stage):
        arguments = ("-m", "rq.cli", "worker", "memstore", "--serializer", "json", *stage.rq_options)
        self._start = lambda: start(*arguments)
        self._process = self._start()
        self.restarts = 0

    def restart_if_ended(self):
        """RQ quits on some of Redis's errors."""
        if self._process.poll() is not None:
            self._process = self._start()
            self.restarts += 1

    def stop(self):
        """Let its job end, but do not wait for the exit: RQ can hang for a minute as it unsubscribes."""
        process = self._process
        process.send_signal(signal.SIGTERM)
        soon(lambda: process.poll() is not None or "unsubscribing from channel" in process.output, 60)
        process.kill()

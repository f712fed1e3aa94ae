"""Ways to run a command: in this process, which is quick, and in a real one on a pseudo-terminal."""

import contextlib
import json
import os
import pty
import signal
import subprocess
import sys
import tempfile
import termios
import threading
from typing import NamedTuple

import pytest

from memstore.cli import main
from support.terminal import heed_ctrl_c
from support.waiting import wait_until

MEMSTORE = [sys.executable, "-m", "memstore"]


class Ran(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def lines(self):
        return [json.loads(line) for line in self.out.splitlines()]

    @property
    def json(self):
        (only,) = self.lines
        return only

    def refused(self, code, words):
        """One line on standard error, and nothing else."""
        assert (self.code, self.out, self.err.count("\n")) == (code, "", 1), self
        assert self.err.startswith("memstore: ") and words in self.err, self.err


@pytest.fixture(name="cli")
def cli_fixture(url, monkeypatch, capsys):
    monkeypatch.setenv("MEMSTORE_REDIS_URL", url)
    monkeypatch.setenv("ANTHROPIC_BASE_URL", "http://127.0.0.1:1")
    monkeypatch.setenv("COLUMNS", "120")
    monkeypatch.delenv("FORCE_COLOR", raising=False)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    monkeypatch.setattr(sys, "excepthook", sys.excepthook)

    def run(*arguments, stdin=""):
        monkeypatch.setattr(sys, "argv", ["memstore", *map(str, arguments)])
        capsys.readouterr()
        with tempfile.TemporaryFile("w+", encoding="utf-8") as given, pytest.raises(SystemExit) as ended:
            given.write(stdin)
            given.seek(0)
            monkeypatch.setattr(sys, "stdin", given)
            main()
        return Ran(ended.value.code, *capsys.readouterr())

    on_sigterm = signal.getsignal(signal.SIGTERM)
    yield run
    signal.signal(signal.SIGTERM, on_sigterm)


def everything_stored(db):
    return {key: db.execute_command("DUMP", key, NEVER_DECODE=True) for key in db.scan_iter(count=1000)}


class OnTerminal:
    def __init__(self, *arguments):
        self._ours, theirs = pty.openpty()
        termios.tcsetwinsize(theirs, (30, 100))
        env = {name: value for name, value in os.environ.items() if name not in ("COLUMNS", "LINES")}
        self.process = subprocess.Popen(
            [*MEMSTORE, *map(str, arguments)],
            env=env | {"TERM": "xterm", "PYTHONUTF8": "1"},
            preexec_fn=heed_ctrl_c,
            **dict.fromkeys(("stdin", "stdout", "stderr"), theirs),
        )
        os.close(theirs)
        self._bytes = b""
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def _read(self):
        with contextlib.suppress(OSError):
            while data := os.read(self._ours, 2**16):
                self._bytes += data

    @property
    def screen(self):
        return self._bytes.decode(errors="replace")

    @property
    def echoes(self):
        return bool(termios.tcgetattr(self._ours)[3] & termios.ECHO)

    def expect(self, text):
        wait_until(lambda: text in self.screen or not self._reader.is_alive(), repr(text))
        assert text in self.screen, self.screen

    def type(self, keys):
        os.write(self._ours, keys.encode())

    def finish(self):
        code = self.process.wait(60)
        self._reader.join(60)
        return code

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.process.kill()
        self.finish()
        os.close(self._ours)

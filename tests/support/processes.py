"""Real agent and worker processes, all ended when the test is."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

from support.waiting import wait_until

_PRELUDE = """
import os, sys, time
from memstore import *
from support.messages import *
store = MemStore()
"""


class Process(subprocess.Popen):
    log: Path

    @property
    def output(self):
        return self.log.read_text()

    def wait_for(self, text):
        def printed():
            alive = self.poll() is None
            assert alive or text in self.output, self.output
            return text in self.output

        wait_until(printed, f"a process to print {text!r}")
        return self

    def finish(self, code=0):
        assert self.wait(150) == code, self.output
        return self.output


class Processes:
    def __init__(self, url, directory):
        self._directory = directory
        self._env = {
            "MEMSTORE_REDIS_URL": url,
            "PYTHONPATH": str(Path(__file__).parents[1]),
            "PYTHONUNBUFFERED": "1",
        }
        self._started = []

    def python(self, *arguments, **env):
        log = self._directory / f"process-{len(self._started)}.log"
        with log.open("w") as output:
            process = Process(
                [sys.executable, *map(str, arguments)],
                env=os.environ | self._env | {name: str(value) for name, value in env.items()},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
            )
        process.log = log
        self._started.append(process)
        return process

    def command(self, *arguments, **env):
        return self.python("-m", "memstore", *arguments, **env)

    def worker(self, *arguments, **env):
        return self.command("worker", *arguments, **env)

    def agent(self, code, *arguments, **env):
        """Run `code` with `store` and memstore's names at hand."""
        return self.python("-c", _PRELUDE + textwrap.dedent(code), *arguments, **env)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        for process in self._started:
            process.kill()
            process.wait()

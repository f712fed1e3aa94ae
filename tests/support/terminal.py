"""The `memstore` command in a pseudo-terminal, seen through a terminal emulator as a user would see it."""

import os
import signal
import sys

import pexpect
import pyte

from support.waiting import wait_until

PROMPT = "you>"
CTRL_C, CTRL_D, CTRL_U, UP, ALT_ENTER = "\x03", "\x04", "\x15", "\x1b[A", "\x1b\r"
_ROWS, _COLUMNS = 300, 160  # Tall enough that nothing scrolls out of sight.


def heed_ctrl_c():
    """For a child to run first. A shell has its background jobs ignore Ctrl-C, and the tests may be one."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


class Terminal:
    def __init__(self, *arguments, **env):
        self._process = pexpect.spawn(
            sys.executable,
            ["-m", "memstore", *arguments],
            env=os.environ | {"TERM": "xterm", "PYTHONUTF8": "1"} | env,
            dimensions=(_ROWS, _COLUMNS),
            encoding="utf-8",
            preexec_fn=heed_ctrl_c,
        )
        self._process.delaybeforesend = None
        self.screen = pyte.Screen(_COLUMNS, _ROWS)
        self.screen.write_process_input = self._process.send  # It answers requests for the cursor's position.
        self._stream = pyte.Stream(self.screen)
        self._ended = False

    @property
    def lines(self):
        """The rows of the screen, down to the cursor's."""
        try:
            while True:
                self._stream.feed(self._process.read_nonblocking(65536, timeout=0))
        except pexpect.TIMEOUT:
            pass
        except pexpect.EOF:
            self._ended = True
        rows = (self.screen.buffer[y] for y in range(self.screen.cursor.y + 1))
        return ["".join(row[x].data for x in range(max(row, default=-1) + 1)).rstrip() for row in rows]

    @property
    def text(self):
        return "\n".join(self.lines)

    def until(self, condition, what):
        def holds():
            held = condition(self.lines)
            assert held or not self._ended, f"the command ended before {what}"
            return held

        try:
            wait_until(holds, what, seconds=150)
        except AssertionError as error:
            raise AssertionError(f"{error}; the screen shows:\n{self.text}") from None
        return self

    def wait_for(self, text):
        return self.until(lambda lines: text in "\n".join(lines), repr(text))

    def ready(self):
        return self.until(lambda lines: lines[-1] == PROMPT, "an empty prompt")

    def press(self, keys):
        self._process.send(keys)
        return self

    def enter(self, keys):
        """Type at the prompt, press Enter, and give all that is shown up to the next prompt."""
        row = len(self.ready().lines) - 1
        self.press(keys + "\r")

        def is_done(lines):
            typed = [y for y in range(row, len(lines) - 1) if lines[y].startswith(PROMPT)]
            return typed and lines[-1] == PROMPT

        return "\n".join(self.until(is_done, f"the answer to {keys!r}").lines[row:-1])

    def exit_code(self):
        self.until(lambda _: self._ended, "the end")
        return self._process.wait()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self._process.close(force=True)


def pasted(text):
    """What a terminal sends for a paste."""
    return f"\x1b[200~{text.replace(chr(10), chr(13))}\x1b[201~"

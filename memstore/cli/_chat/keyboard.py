"""Where the user's lines come from: a terminal with line editing, or a pipe."""

import asyncio
import sys
from collections.abc import Iterable
from pathlib import Path

from prompt_toolkit import PromptSession
from prompt_toolkit.application import in_terminal
from prompt_toolkit.completion import WordCompleter
from prompt_toolkit.history import FileHistory
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.output import create_output
from prompt_toolkit.shortcuts import CompleteStyle

from memstore._errors import InvalidMessage
from memstore._local.files import make_private, opened
from memstore._messages.validate import whole_characters
from memstore.cli._chat.screen import WARNING, Screen

_REDRAW_S = 0.05


def read_piped() -> str:
    if not (line := sys.stdin.buffer.readline()):
        raise EOFError
    try:
        return line.decode("utf-8-sig").rstrip("\r\n")
    except UnicodeDecodeError:
        raise InvalidMessage("a line of the input is not UTF-8, so it was not sent; convert it") from None


class _PrivateHistory(FileHistory):
    def __init__(self, path: Path, screen: Screen) -> None:
        super().__init__(path)
        self._path, self._screen = path, screen
        self._prepare()

    def _prepare(self) -> None:
        make_private(self._path.parent)
        with opened(self._path):
            self._path.chmod(0o600)

    def store_string(self, string: str) -> None:
        try:
            self._prepare()  # The file may have been deleted, and would come back readable by all.
            super().store_string(whole_characters(string))
        except OSError as error:
            self._screen.later(_not_kept(self._path, error), WARNING)


def _not_kept(path: Path, error: OSError) -> str:
    return f"[what you type is not kept: {path} cannot be written ({error.strerror})]"


class Keyboard:
    def __init__(self, screen: Screen, history_file: Path | None, commands: Iterable[str]) -> None:
        self._screen = screen
        history = None
        if history_file:
            try:
                history = _PrivateHistory(history_file, screen)
            except OSError as error:
                screen.later(_not_kept(history_file, error), WARNING)
        keys = KeyBindings()

        @keys.add("escape", "enter")
        def new_line(event: KeyPressEvent) -> None:
            event.current_buffer.insert_text("\n")

        self._session: PromptSession[str] = PromptSession(
            [("bold", "you> ")],
            prompt_continuation="     ",
            history=history,
            key_bindings=keys,
            completer=WordCompleter(list(commands), sentence=True),
            complete_style=CompleteStyle.READLINE_LIKE,
            enable_suspend=True,
            output=create_output(always_prefer_tty=True),
        )

    def read(self) -> str:
        """Raises EOFError for Ctrl-D, and KeyboardInterrupt for Ctrl-C."""
        return self._session.prompt(pre_run=self._start_showing_notes)

    def _start_showing_notes(self) -> None:
        self._session.app.create_background_task(self._show_notes())

    async def _show_notes(self) -> None:
        while True:
            await asyncio.sleep(_REDRAW_S)
            if self._screen.has_waiting:
                async with in_terminal():
                    self._screen.show_waiting()

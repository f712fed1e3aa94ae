"""Starting the chat, and its loop: read a line, act on it, and report what went wrong."""

import contextlib
import logging
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from memstore import MemStoreError
from memstore._clients.base import settings_from
from memstore._local import LocalServer
from memstore._logging import configure_logging, logger
from memstore.cli._chat import turns
from memstore.cli._chat.commands import COMMANDS, dispatch
from memstore.cli._chat.keyboard import Keyboard, read_piped
from memstore.cli._chat.model import make_client
from memstore.cli._chat.options import Options
from memstore.cli._chat.screen import ERROR, Screen
from memstore.cli._chat.state import Chat
from memstore.cli._common import open_store
from memstore.cli._output import exit_code
from memstore.summarizers._resolve import resolve_summarizer

if TYPE_CHECKING:
    from memstore._settings import Settings

_FAREWELLS = ("exit", "quit", "выход", "/exit", "/quit")


def run(options: Options, session_id: str | None, resume: bool) -> int:
    """Gives the exit code."""
    settings, screen, interactive = settings_from({}), Screen(), sys.stdin.isatty()
    _route_logs(settings, screen)
    client = make_client(settings)
    sys.path.append(str(Path.cwd()))  # As the worker does, so that module:object finds a file here.
    summarizer = resolve_summarizer(options.summarizer, settings)

    chat = Chat(options, open_store(), client, summarizer, screen, interactive=interactive)
    with contextlib.closing(chat):
        if resume:
            chat.resume(None)
        else:
            chat.join(session_id)
        if not interactive:
            return _converse(chat, read_piped, interactive=False)
        screen.note(f"[{options.model}; /help lists the commands, and Ctrl-D leaves]")
        keeps_history = options.input_history and not settings.encryption_keys
        history = LocalServer(settings.data_dir).data_dir / "chat_history" if keeps_history else None
        _converse(chat, Keyboard(screen, history, COMMANDS).read, interactive=True)
        return 0


def _converse(chat: Chat, read: Callable[[], str], *, interactive: bool) -> int:
    """Gives the exit code of the last line that failed, or 0."""
    screen, code = chat.screen, 0
    while True:
        line = None
        try:
            with contextlib.suppress(MemStoreError):  # An outage is reported by whatever needs Redis next.
                chat.feed.catch_up()
            screen.show_waiting()
            line = read()
            if line.strip().casefold() in _FAREWELLS:
                return code
            if line.strip() and not dispatch(chat, line):
                turns.answer(chat, line)
        except EOFError:
            return code
        except MemStoreError as error:
            screen.note(f"error: {error}", ERROR)
            code = exit_code(error)
        except KeyboardInterrupt:
            if not interactive:
                screen.show_waiting()
                raise
            screen.note("[Ctrl-D leaves]" if line is None else "[interrupted]")


class _ToScreen(logging.Handler):
    def __init__(self, screen: Screen) -> None:
        super().__init__()
        self._screen = screen

    def emit(self, record: logging.LogRecord) -> None:
        self._screen.later(self.format(record))


def _route_logs(settings: "Settings", screen: Screen) -> None:
    """The chat tells of compactions in its own words, so log lines are shown only if a level is asked for."""
    configure_logging(settings.log_level, settings.log_format, settings.log_file)
    standard_error, *files = logger.handlers
    shown = _ToScreen(screen) if "log_level" in settings.model_fields_set else logging.NullHandler()
    shown.setFormatter(standard_error.formatter)
    logger.handlers = [shown, *files]

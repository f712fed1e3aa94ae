"""Runs a command, so that each way of going wrong ends in at most one line and an exit code."""

import io
import os
import sys
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from memstore import MemStoreError
from memstore.cli._help import use_plain_help
from memstore.cli._output import Exit, exit_code, print_error


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"memstore {version('memstore')}")
        raise typer.Exit


def root_options(
    version: Annotated[
        bool,
        typer.Option("--version", help="Show the version and exit.", callback=_show_version, is_eager=True),
    ] = False,
) -> None:
    pass


class Commands(TyperGroup):
    def __init__(self, **arguments: Any) -> None:
        super().__init__(**arguments)
        use_plain_help(self)

    def invoke(self, ctx: Any) -> Any:
        """typer would exit with 1 on a closed pipe, and miss one that shows only in the last flush."""
        try:
            try:
                return super().invoke(ctx)
            finally:
                sys.stdout.flush()
        except BrokenPipeError:
            _drop_output()
            raise typer.Exit(Exit.PIPE_CLOSED) from None


def _drop_output() -> None:
    """Python flushes once more as it exits, and would report the same failure again."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def run(app: typer.Typer) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # For a terminal that is not UTF-8.
    try:
        return int(app(sys.argv[1:] or ["--help"], prog_name="memstore", standalone_mode=False) or 0)
    except MemStoreError as error:
        print_error(str(error))
        return exit_code(error)
    except typer.TyperException as error:
        context = getattr(error, "ctx", None)
        hint = f" (see `{context.command_path} --help`)" if context else ""
        print_error(" ".join(error.format_message().split()) + hint)
        return error.exit_code
    except (typer.Abort, KeyboardInterrupt):
        return Exit.INTERRUPTED
    except OSError as error:  # Such as a full disk behind standard output.
        print_error(str(error))
        _drop_output()
        return Exit.ERROR

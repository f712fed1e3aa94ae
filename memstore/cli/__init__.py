"""The `memstore` command. Each module adds a group of commands, and imports slow things only when run."""

import sys

import typer

from memstore import MemStoreError
from memstore.cli import _chat, _demo, _service, _transcripts
from memstore.cli._output import exit_code, print_error

app = typer.Typer(
    help="Shared conversation memory for LLM agents, on Redis.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,  # They would print local variables, passwords among them.
)
for _group in (_chat, _demo, _service, _transcripts):
    app.add_typer(_group.app)


def main() -> None:
    try:
        app(prog_name="memstore")
    except MemStoreError as error:
        print_error(str(error))
        sys.exit(exit_code(error))

"""The `memstore` command. Each module adds a group of commands, and imports slow things only when run."""

import sys

import typer

from memstore.cli import (
    _approvals,
    _changes,
    _chat,
    _demo,
    _doctor,
    _history,
    _mail,
    _mcp,
    _owners,
    _pins,
    _policy,
    _repair,
    _report,
    _service,
    _sessions,
    _storage,
    _summary,
    _tail,
    _top,
    _transcripts,
    _turns,
)
from memstore.cli._running import Commands, root_options, run

app = typer.Typer(
    cls=Commands,
    callback=root_options,
    help="Shared conversation memory for LLM agents, on Redis.\n\n"
    "Commands use the Redis at MEMSTORE_REDIS_URL, or else a local one. "
    "`memstore COMMAND --help` describes a command.",
    context_settings={"help_option_names": ["--help", "-h"], "max_content_width": 110},
    pretty_exceptions_enable=False,  # They would print local variables, passwords among them.
)
for _group in (
    _chat,
    _demo,
    _service,
    _mcp,
    _transcripts,
    _sessions,
    _history,
    _tail,
    _report,
    _mail,
    _changes,
    _summary,
    _policy,
    _pins,
    _turns,
    _approvals,
    _owners,
    _storage,
    _top,
    _doctor,
    _repair,
):
    app.add_typer(_group.app)


def main() -> None:
    sys.exit(run(app))

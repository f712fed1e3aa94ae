"""`memstore report`. `gather.py` reads a session, and `page.py` lays it out."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from memstore import InvalidArgument
from memstore._transcripts import files
from memstore.cli._common import LOOK, AsJson, SessionId, existing, open_store
from memstore.cli._history import Agent, SystemPrompt, ToolsFile, read_tools
from memstore.cli._output import print_result
from memstore.cli._transfer import transfer

app = typer.Typer()


@app.command(rich_help_panel=LOOK)
def report(
    id: SessionId,
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="FILE", help="The page, or - for standard output.")
    ] = Path("memstore-report.html"),
    start: Annotated[
        int | None,
        typer.Option(
            "--from", min=0, metavar="SEQ", help="List messages from this one.", show_default="the newest"
        ),
    ] = None,
    agent: Agent = None,
    system: SystemPrompt = None,
    tools: ToolsFile = None,
    as_json: AsJson = False,
) -> None:
    """Write one HTML page that shows what the model remembers of a session, and what it has lost."""
    from memstore.cli._report.gather import gather
    from memstore.cli._report.page import page

    path = None if output == Path("-") else output
    if as_json and not path:
        raise InvalidArgument("the page and the JSON cannot share standard output; give -o a file")
    store = open_store()
    session, offered = existing(store, id, agent), read_tools(tools)
    with transfer() as bar, files.writing(path or sys.stdout.buffer) as write:
        found = gather(store, session, start, system, offered, bar.shower("Reading"))
        write(page(found).encode())
    if path:
        listed = {"start": found.listed.start, "end": found.listed.stop}
        print_result(
            as_json, f"Wrote {path}.", id=id, path=str(path), messages=found.status.messages, listed=listed
        )

"""`memstore chat`. The other modules are slow to import, so they wait until it is run."""

from pathlib import Path
from typing import Annotated

import typer

from memstore.cli._chat.options import Options
from memstore.cli._common import complete_session_id
from memstore.cli._service import SummarizerOption

app = typer.Typer()


@app.command()
def chat(
    session: Annotated[
        str | None,
        typer.Option(
            metavar="ID",
            help="Join this session, or start it.",
            autocompletion=complete_session_id,
            show_default="a new one",
        ),
    ] = None,
    resume: Annotated[bool, typer.Option("--resume", help="Continue the latest session.")] = False,
    model: Annotated[str, typer.Option(metavar="NAME", help="The model that replies.")] = "claude-sonnet-5-6",
    system: Annotated[str | None, typer.Option(help="The system prompt.")] = None,
    max_tokens: Annotated[int, typer.Option(min=1, help="The most tokens in a reply.")] = 8192,
    context_tokens: Annotated[
        int | None,
        typer.Option(
            min=1, help="The context's budget, stored with the session.", show_default="the session's"
        ),
    ] = None,
    agent: Annotated[
        str, typer.Option(metavar="NAME", help="The assistant's name, to which other agents send mail.")
    ] = "chat",
    summarizer: SummarizerOption = None,
    recall: Annotated[bool, typer.Option(help="Let the model search old messages.")] = True,
    snapshot: Annotated[
        bool, typer.Option("--snapshot", help="Export the session to a file after each turn.")
    ] = False,
    transcripts: Annotated[Path, typer.Option(metavar="DIR", help="The folder for those files.")] = Path(
        ".transcripts"
    ),
    input_history: Annotated[bool, typer.Option(help="Keep what you type, for the Up key.")] = True,
) -> None:
    """Talk to Claude in a session that other terminals and agents can share."""
    if resume and session is not None:
        raise typer.BadParameter("give --session or --resume, not both")
    from memstore.cli._chat.loop import run

    options = Options(
        model=model,
        system=system,
        max_tokens=max_tokens,
        context_tokens=context_tokens,
        agent=agent,
        summarizer=summarizer,
        recall=recall,
        snapshot=snapshot,
        transcripts=transcripts,
        input_history=input_history,
    )
    raise typer.Exit(run(options, session, resume))

"""`memstore demo`."""

import signal
import sys
from pathlib import Path
from typing import Annotated

import typer

app = typer.Typer()


@app.command()
def demo(
    file: Annotated[
        Path | None, typer.Argument(help="A conversation, as JSONL or JSON.", show_default="a sample")
    ] = None,
    conversation: Annotated[
        int | None, typer.Option(metavar="N", help="Which one, counting from 1, if the file holds several.")
    ] = None,
    agents: Annotated[int, typer.Option(min=1, max=32, help="How many agent processes.")] = 3,
    workers: Annotated[int, typer.Option(min=1, max=32, help="How many worker processes.")] = 2,
    summarizer: Annotated[
        str,
        typer.Option(
            metavar="NAME",
            help="What writes the summaries: extractive (no model), anthropic, openai (any "
            "OpenAI-compatible endpoint), or your own as module:object. A hosted model costs money.",
        ),
    ] = "extractive",
    context_tokens: Annotated[
        int | None,
        typer.Option(min=500, help="The most tokens in a context.", show_default="chosen to suit the file"),
    ] = None,
    pause: Annotated[
        float, typer.Option(min=0, max=60, metavar="SECONDS", help="The wait before each turn that is shown.")
    ] = 0.3,
) -> None:
    """Replay a conversation through agents and workers on the local Redis, and check the result."""
    from memstore.cli._demo.run import run_demo

    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))  # So that it cleans up.
    passed = run_demo(
        file,
        conversation,
        agents=agents,
        workers=workers,
        summarizer=summarizer,
        context_tokens=context_tokens,
        pause=pause,
    )
    raise typer.Exit(0 if passed else 1)

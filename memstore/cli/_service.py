"""`memstore worker`, `dispatch`, `up` and `down`."""

import os
import signal
import sys
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any

import typer

from memstore._clients.base import settings_from
from memstore._local import LocalServer
from memstore._logging import configure_logging
from memstore.cli._output import printable

if TYPE_CHECKING:
    from memstore_workers._service import Service

app = typer.Typer()

SummarizerOption = Annotated[
    str | None,
    typer.Option(
        metavar="NAME",
        help="What writes the summaries: anthropic, openai (any OpenAI-compatible endpoint), "
        "extractive (no model), or your own as module:object.",
        show_default="anthropic",
    ),
]
ConcurrencyOption = Annotated[
    int | None, typer.Option(help="How many summaries to write at once.", show_default="16")
]
MetricsPortOption = Annotated[
    int | None,
    typer.Option(
        metavar="PORT", help="The port for /metrics, /healthz and /readyz.", show_default="any free one"
    ),
]
MetricsHostOption = Annotated[
    str | None, typer.Option(metavar="HOST", help="The address to serve them on.", show_default="127.0.0.1")
]


@app.command()
def worker(
    summarizer: SummarizerOption = None,
    concurrency: ConcurrencyOption = None,
    burst: Annotated[bool, typer.Option("--burst", help="Exit when no session needs a summary.")] = False,
    metrics_port: MetricsPortOption = None,
    metrics_host: MetricsHostOption = None,
) -> None:
    """Run a worker, which summarises sessions as they grow."""
    _work(
        None, summarizer, burst, concurrency=concurrency, metrics_port=metrics_port, metrics_host=metrics_host
    )


@app.command()
def dispatch(
    burst: Annotated[
        bool, typer.Option("--burst", help="Queue the jobs that are needed now, and exit.")
    ] = False,
    metrics_port: MetricsPortOption = None,
    metrics_host: MetricsHostOption = None,
) -> None:
    """Queue a job for `rq worker` whenever a session needs a summary."""
    from memstore_workers import Dispatcher

    _serve(Dispatcher, burst, metrics_port=metrics_port, metrics_host=metrics_host)


@app.command()
def up(
    summarizer: SummarizerOption = None,
    concurrency: ConcurrencyOption = None,
    metrics_port: MetricsPortOption = None,
    metrics_host: MetricsHostOption = None,
) -> None:
    """Start the local Redis, and run a worker on it until Ctrl-C. The server stays up."""
    settings = settings_from({})
    server = LocalServer(settings.data_dir)
    state = "started" if server.start() else "already running"
    print(printable(f"The local server is {state} at {server.url}; `memstore down` stops it."), flush=True)
    if settings.redis_url:
        print("MEMSTORE_REDIS_URL is set, so MemStore() and the other commands will not use it.", flush=True)
    _work(
        server.url, summarizer, concurrency=concurrency, metrics_port=metrics_port, metrics_host=metrics_host
    )


@app.command()
def down() -> None:
    """Stop the local Redis. Its data is kept."""
    server = LocalServer(settings_from({}).data_dir)
    state = "has stopped" if server.stop() else "is not running"
    print(printable(f"The local server {state}. Its data is in {server.data_dir}."))


def _work(url: str | None, summarizer: str | None, burst: bool = False, **options: Any) -> None:
    from memstore_workers import Worker

    sys.path.append(os.getcwd())  # noqa: PTH109 - so that module:object finds a file here, as `python -m` would.
    _serve(partial(Worker, url, summarizer=summarizer), burst, **options)


def _serve(make: "Callable[..., Service]", burst: bool, **options: Any) -> None:
    given = {name: value for name, value in options.items() if value is not None}
    settings = settings_from(given)
    configure_logging(settings.log_level, settings.log_format, settings.log_file)
    process = make(**given)

    def stop(number: int, frame: object) -> None:
        process.stop()
        for name in (signal.SIGTERM, signal.SIGINT):
            signal.signal(name, signal.SIG_DFL)  # A second signal ends it at once; the locks run out.

    for name in (signal.SIGTERM, signal.SIGINT):
        signal.signal(name, stop)
    process.run(burst=burst)

"""A summariser for real workers. It waits as a model would, and gives the time at which it was called."""

import os
import time

from memstore import Summary
from memstore.summarizers import SummaryRequest

_SECONDS = "BENCH_SUMMARY_SECONDS"


def summarize(request: SummaryRequest) -> str:
    called = time.time()
    time.sleep(float(os.environ.get(_SECONDS, 0)))
    return f"Summarised at {called}"


def called_at(summary: Summary) -> float:
    return float(summary.text.split()[-1])


def taking(seconds: float) -> dict[str, str]:
    """The environment of a worker whose summaries take this long."""
    return {"MEMSTORE_SUMMARIZER": f"{__name__}:summarize", _SECONDS: str(seconds)}

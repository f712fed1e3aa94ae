"""The job that RQ's own workers run. Its dotted path and its argument are stored, so neither may change."""

from memstore_workers._stock import run_job


def compact(session_id: str) -> str:
    """Compact a session if it is due, and give the outcome. It raises if that is a failure.

    The settings come from the environment. It is safe to run at any time, and any number of times.
    """
    return run_job(session_id)

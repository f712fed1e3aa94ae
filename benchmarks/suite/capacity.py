"""The capacity guide: a run's figures, and what follows from them by arithmetic alone."""

from math import ceil

from benchmarks.suite.report import Table

_SESSIONS, _MESSAGES = 1_000_000, 200
_TURNS_A_SECOND = 5_000
_MESSAGES_A_SUMMARY, _SUMMARY_SECONDS, _THREADS = 150, 10, 64
_SHARD_GB, _LOAD = 16, 0.5


def capacity_tables(figures: dict[str, float]) -> dict[str, Table]:
    def session_bytes(messages: int) -> float:
        return figures["session_bytes"] + messages * figures["message_bytes"]

    steps, turns = 1 / figures["step_redis_seconds"], 1 / figures["turn_redis_seconds"]
    per_core = 1 / figures["summary_cpu_seconds"]
    per_worker = min(per_core, _THREADS / _SUMMARY_SECONDS)
    units = [
        ["Resource", "Holds or does"],
        *(
            [f"1 GB of Redis, sessions of {n:,} messages", f"{1e9 / session_bytes(n):,.0f} sessions"]
            for n in (20, 200, 2_000)
        ),
        ["One Redis core", f"{round(steps, -2):,.0f} steps a second, or {round(turns, -2):,.0f} turns"],
        ["One worker core", f"{per_core:.0f} summaries a second"],
        [
            f"One worker of {_THREADS} threads, if a summary takes {_SUMMARY_SECONDS} s",
            f"{per_worker:.1f} summaries a second",
        ],
    ]

    gigabytes = _SESSIONS * session_bytes(_MESSAGES) / 1e9
    summaries = 2 * _TURNS_A_SECOND / _MESSAGES_A_SUMMARY
    million = [
        ["Load", "Needs", "Which is"],
        [
            f"{_SESSIONS:,} sessions of {_MESSAGES} messages",
            f"{gigabytes:,.0f} GB",
            f"{ceil(gigabytes / _SHARD_GB)} primaries with {_SHARD_GB} GB of data each",
        ],
        [
            f"{_TURNS_A_SECOND:,} turns a second",
            f"{_TURNS_A_SECOND / turns:.1f} Redis cores",
            f"{ceil(_TURNS_A_SECOND / turns / _LOAD)} primaries, {_LOAD:.0%} busy",
        ],
        [
            f"A summary for every {_MESSAGES_A_SUMMARY} of their messages",
            f"{summaries:.0f} summaries a second",
            f"{ceil(summaries / per_worker)} such workers, on {summaries / per_core:.1f} cores",
        ],
    ]
    return {"capacity": units, "million": million}

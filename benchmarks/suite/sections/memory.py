"""Redis's memory for long sessions and for idle ones, by what erasing them frees."""

from benchmarks.suite.bench import Bench
from benchmarks.suite.contenders import Contender, Ours
from benchmarks.suite.messages import Message, conversation, json_size, take
from benchmarks.suite.peers import lineup
from benchmarks.suite.report import Check, Report

_PER_BYTE = 1.35


def _erase(bench: Bench) -> tuple[int, int]:
    """The bytes freed by erasing everything, and those of them that would not have expired."""
    expiring = [key for key in bench.db.scan_iter(count=1_000) if bench.db.ttl(key) >= 0]
    with bench.db.pipeline() as transaction:  # So that nothing else comes or goes between the readings.
        transaction.info("memory").delete("", *expiring).info("memory")
        transaction.execute_command("FLUSHALL", "SYNC").info("memory")
        written, idle, empty = (
            info["used_memory"] - info["mem_aof_buffer"] for info in transaction.execute()[::2]
        )
    return written - empty, idle - empty


def _footprint(bench: Bench, contender: Contender, histories: list[list[Message]]) -> tuple[int, int]:
    """The bytes that the sessions take: just written, and idle."""
    _erase(bench)  # Redis allocates statistics for a command the first time that it runs.
    for history in histories:
        contender.start(history)
    (written, idle), (own_written, own_idle) = _erase(bench), _erase(bench)
    return written - own_written, idle - own_idle  # The readings' replies take memory too.


def run(bench: Bench) -> Report:
    long = [take(conversation("blocks", seed), bench.size(1_000, 300)) for seed in range(bench.size(4, 1))]
    short = [take(conversation("text", seed), 3)[1:] for seed in range(bench.size(400, 50))]
    long_json, short_json = (
        sum(json_size(m) for history in group for m in history) for group in (long, short)
    )
    mean_size = long_json / sum(map(len, long))

    report = Report()
    table = [
        [
            "Redis memory",
            "Long sessions, against their JSON",
            "One exchange, just written, bytes",
            "Idle, bytes",
        ]
    ]
    with lineup(bench.url) as contenders:
        for contender in contenders:
            ratio = _footprint(bench, contender, long)[0] / long_json
            written, idle = (total / len(short) for total in _footprint(bench, contender, short))
            table.append([contender.name, f"{ratio:.2f}×", f"{written:,.0f}", f"{idle:,.0f}"])
            if contender.name == Ours.name:
                extra = idle - _PER_BYTE * short_json / len(short)
                report.checks += [
                    Check(
                        f"Redis memory against the messages' JSON, of {mean_size:.0f} bytes each",
                        ratio,
                        "at most",
                        _PER_BYTE,
                    ),
                    Check(
                        "Redis memory of an idle session, beyond that allowance",
                        extra,
                        "under",
                        2_000,
                        "{:,.0f} B",
                    ),
                ]
                report.figures = {
                    "message_bytes": ratio * mean_size,
                    "session_bytes": idle - ratio * short_json / len(short),
                }
    report.tables["memory"] = table
    return report

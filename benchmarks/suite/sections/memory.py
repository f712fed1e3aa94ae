"""Redis's memory for long sessions and for idle ones, by what erasing them frees."""

from benchmarks.suite.bench import Bench
from benchmarks.suite.contenders import Contender, Ours
from benchmarks.suite.messages import Message, conversation, json_size, short_chat, take
from benchmarks.suite.peers import lineup
from benchmarks.suite.report import Check, Report

_PER_BYTE = 1.35
_CHAT_SIZES = (160, 80)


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


def _json_bytes(histories: list[list[Message]]) -> int:
    return sum(json_size(message) for history in histories for message in history)


def _mean_size(histories: list[list[Message]]) -> float:
    return _json_bytes(histories) / sum(map(len, histories))


def run(bench: Bench) -> Report:
    length, seeds = bench.size(1_000, 300), range(bench.size(4, 1))
    blocks = [take(conversation("blocks", seed), length) for seed in seeds]
    chats = [[take(short_chat(size, seed), length) for seed in seeds] for size in _CHAT_SIZES]
    exchanges = [take(conversation("text", seed), 3)[1:] for seed in range(bench.size(400, 50))]

    report = Report()
    labels = [
        "Redis memory",
        f"Blocks of {_mean_size(blocks):.0f} bytes, against their JSON",
        *(f"Chat of {_mean_size(chat):.0f} bytes, against its JSON" for chat in chats),
        "One exchange, just written, bytes",
        "One exchange, idle, bytes",
    ]
    columns = [labels]
    with lineup(bench.url) as contenders:
        for contender in contenders:
            ratios = [_footprint(bench, contender, long)[0] / _json_bytes(long) for long in (blocks, *chats)]
            written, idle = (total / len(exchanges) for total in _footprint(bench, contender, exchanges))
            columns.append(
                [contender.name, *(f"{r:.2f}×" for r in ratios), f"{written:,.0f}", f"{idle:,.0f}"]
            )
            if contender.name == Ours.name:
                ratio, size, exchange = ratios[0], _mean_size(blocks), _json_bytes(exchanges) / len(exchanges)
                report.checks += [
                    Check(
                        f"Redis memory against the messages' JSON, of {size:.0f} bytes each",
                        ratio,
                        "at most",
                        _PER_BYTE,
                    ),
                    Check(
                        "Redis memory of an idle session, beyond that allowance",
                        idle - _PER_BYTE * exchange,
                        "under",
                        2_000,
                        "{:,.0f} B",
                    ),
                ]
                report.figures = {"message_bytes": ratio * size, "session_bytes": idle - ratio * exchange}
    report.tables["memory"] = [list(row) for row in zip(*columns, strict=True)]
    return report

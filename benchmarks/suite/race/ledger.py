"""Which messages each summary stands for. Every message carries a label, and every summary is a ticket."""

import re
import threading
import time
from collections import Counter

from benchmarks.suite.messages import conversation, take

SUMMARY_SECONDS, TOOL_SECONDS = 0.4, 0.1
_FILLER = take(conversation("text"), 1)[0]["content"][:300]


def labelled(turn: str, part: str) -> str:
    """The text of a turn's question (q), call (c), result (r) or answer (a)."""
    return f"MSG-{turn}-{part} {_FILLER}"


def labels(value: object) -> list[str]:
    return re.findall(r"MSG-(\w+-\d+-\w)", str(value))


class Ledger:
    """A perfect summariser: it forgets nothing that it is shown, so any loss is the store's."""

    def __init__(self) -> None:
        self.shown: Counter[str] = Counter()
        self.tickets: list[set[str]] = []
        self._lock = threading.Lock()

    def covered(self, summaries: object) -> set[str]:
        return set().union(*(self.tickets[int(n)] for n in re.findall(r"TICKET-(\d+)", str(summaries))))

    def summarize(self, messages: object, summaries: object) -> str:
        time.sleep(SUMMARY_SECONDS)
        with self._lock:
            self.shown.update(set(labels(messages)))
            self.tickets.append(set(labels(messages)) | self.covered(summaries))
            return f"TICKET-{len(self.tickets) - 1}"

"""Keeps search indexes up to date, in one thread of every worker and dispatcher.

It needs no queue: a mark that is lost with its taker is set again by the sweep, and searches are complete
meanwhile.
"""

import logging
from collections.abc import Callable

from memstore import IncompatibleData, MemStoreError
from memstore._internal import StoreAdmin
from memstore._logging import log


class Indexer:
    def __init__(self, admin: StoreAdmin, stopping: Callable[[], bool]) -> None:
        self._admin, self._stopping = admin, stopping
        self.model = admin.embedder_tag()
        self._troubles: set[str] = set()

    def work(self) -> None:
        """Until nothing is marked but what another is at work on."""
        held_up: set[str] = set()
        while not self._stopping() and (marks := self._admin.claim_reindex(1)):
            if not self._update(marks[0]):
                if marks[0] in held_up:
                    return
                held_up.add(marks[0])

    def _update(self, mark: str) -> bool:
        try:
            return self._admin.reindex(mark, self._stopping)
        except IncompatibleData:  # That is reported to whoever uses the session.
            return True
        except MemStoreError:
            raise
        except Exception as error:  # Its text may quote a message.
            if (kind := type(error).__name__) not in self._troubles:
                self._troubles.add(kind)
                log(logging.ERROR, "indexing_failed", "could not finish a search index", reason=kind)
            return True

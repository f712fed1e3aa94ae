"""Background compaction. `memstore worker` runs a `Worker`; make your own to give it a ready-made client.
`memstore dispatch` runs a `Dispatcher`, which feeds RQ's own workers."""

from memstore_workers._dispatcher import Dispatcher
from memstore_workers._worker import Worker

__all__ = ["Dispatcher", "Worker"]

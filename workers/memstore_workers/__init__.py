"""Background compaction. `memstore worker` runs a `Worker`; make your own to give it a ready-made client."""

from memstore_workers._process import Worker

__all__ = ["Worker"]

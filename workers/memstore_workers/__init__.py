"""Background compaction: the dispatcher, the RQ job and the worker process."""

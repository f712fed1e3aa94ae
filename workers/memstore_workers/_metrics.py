"""One worker's Prometheus metrics. Every label has a few fixed values, so none holds an id or content."""

from collections.abc import Iterator
from typing import get_args, get_type_hints

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from prometheus_client.core import GaugeMetricFamily

from memstore import Compaction
from memstore._compaction.pauses import KINDS
from memstore_workers._health import Health
from memstore_workers._watch import Watch

_SECONDS = (0.1, 0.25, 0.5, 1, 2.5, 5, 10, 20, 40, 60, 120, 300)
_OUTCOMES = get_args(get_type_hints(Compaction)["outcome"])
_LEVELS = {"ok": 0, "warning": 1, "problem": 2}


class ArchiveMetrics:
    def __init__(self, registry: CollectorRegistry) -> None:
        self.messages = Counter(
            "memstore_archived_messages", "Messages moved out of Redis.", registry=registry
        )
        self.removed = Counter(
            "memstore_archive_removed_objects", "Objects that were left over, and removed.", registry=registry
        )
        self.failures = Counter("memstore_archive_failures", "Archiving that failed.", registry=registry)
        self.litter = Gauge(
            "memstore_archive_due_removals",
            "Objects and folders that are due to be looked at.",
            registry=registry,
        )


class Metrics:
    def __init__(self, health: Health, watch: Watch) -> None:
        self._health, self._watch = health, watch
        self.registry = registry = CollectorRegistry()  # Its own, so that workers can share a process.
        self.compactions = Counter(
            "memstore_compactions", "Jobs that ended, by outcome.", ["outcome"], registry=registry
        )
        self.compaction_seconds = Histogram(
            "memstore_compaction_duration_seconds",
            "Time taken by the jobs that committed a summary.",
            buckets=_SECONDS,
            registry=registry,
        )
        self.summary_seconds = Histogram(
            "memstore_summarizer_duration_seconds",
            "Time taken by calls to the summariser, failed ones too.",
            buckets=_SECONDS,
            registry=registry,
        )
        self.tokens = Counter(
            "memstore_summarizer_tokens",
            "Tokens that the summariser reported, for rejected summaries too.",
            ["direction"],
            registry=registry,
        )
        self.refused = Counter(
            "memstore_refused_jobs", "Jobs on the queue that were not memstore's.", registry=registry
        )
        self.dispatched = Counter("memstore_dispatched_jobs", "Jobs that it enqueued.", registry=registry)
        self.threads = Gauge("memstore_worker_threads", "Threads that run jobs.", registry=registry)
        self.busy = Gauge("memstore_worker_busy_threads", "Threads in a job now.", registry=registry)
        self.archive = ArchiveMetrics(registry)
        self.keys = Gauge("memstore_encryption_keys", "Keys in its settings.", registry=registry)
        # A series that starts at zero lets `increase` see its first event.
        for outcome in _OUTCOMES:
            self.compactions.labels(outcome)
        for direction in ("input", "output"):
            self.tokens.labels(direction)
        ProcessCollector(registry=registry)
        registry.register(self)

    def collect(self) -> Iterator[GaugeMetricFamily]:
        """What cannot be read from Redis is left out, as a stale figure would mislead an autoscaler."""
        alive, ready = self._health.why_not_alive() is None, self._health.why_not_ready() is None
        yield GaugeMetricFamily("memstore_worker_alive", "0 if it needs a restart.", alive)
        yield GaugeMetricFamily("memstore_worker_ready", "0 if it is taking no work.", ready)
        if backlog := self._watch.backlog:
            yield GaugeMetricFamily(
                "memstore_backlog_sessions", "Sessions that are due, in the whole store.", backlog.due
            )
            yield GaugeMetricFamily(
                "memstore_backlog_age_seconds", "How long the oldest has been due.", backlog.oldest_seconds
            )
            paused = GaugeMetricFamily("memstore_paused", "1 while workers hold back.", labels=["cause"])
            causes = {pause.kind for pause in self._watch.pauses.values() if not pause.recovering}
            for cause in KINDS:
                paused.add_metric([cause], cause in causes)
            paused.add_metric(["suspended"], self._watch.suspended)
            yield paused
        checks = GaugeMetricFamily(
            "memstore_redis_check", "0 if it is fine, 1 for a warning, 2 for a problem.", labels=["check"]
        )
        worst: dict[str, int] = {}  # Of a Cluster's primaries.
        for finding in self._watch.findings:
            worst[finding.check] = max(worst.get(finding.check, 0), _LEVELS[finding.level])
        for check, level in worst.items():
            checks.add_metric([check], level)
        yield checks

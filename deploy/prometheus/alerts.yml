# For one store. With several, add the label that tells them apart to each aggregation.
# docs/operations.md says what to do about each alert.
groups:
  - name: memstore
    rules:
      - alert: MemstoreNoWorkerReady
        expr: absent(memstore_worker_ready == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No worker is taking work. Either none runs, or they cannot use Redis.

      - alert: MemstoreWorkerStuck
        expr: memstore_worker_alive == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The worker at {{ $labels.instance }} needs a restart.

      - alert: MemstoreBacklogOld
        expr: max(memstore_backlog_age_seconds) > 300
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Sessions wait more than five minutes for a worker.

      - alert: MemstoreCompactionsFailing
        expr: >-
          sum(increase(memstore_compactions_total{outcome="failed"}[15m]))
          > 0.1 * sum(increase(memstore_compactions_total{outcome=~"failed|compacted"}[15m]))
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: More than a tenth of compactions fail.

      - alert: MemstoreModelPushingBack
        expr: >-
          sum(increase(memstore_compactions_total{outcome="deferred"}[15m]))
          > sum(increase(memstore_compactions_total{outcome="compacted"}[15m]))
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The model turns away more requests than it answers.

      - alert: MemstoreRedisMayLoseData
        expr: max by (check) (memstore_redis_check{check=~"eviction|persistence|replicas"}) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Redis fails the check of its {{ $labels.check }}.

      - alert: MemstoreRedisNearlyFull
        expr: max(memstore_redis_check{check="memory"}) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Redis has used 85% of its memory or more. When it is full, appends fail.

      - alert: MemstoreArchiveFailing
        expr: sum(increase(memstore_archive_failures_total[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Workers cannot archive, or cannot remove what has been erased.

      - alert: MemstoreForeignJobs
        expr: sum(increase(memstore_refused_jobs_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: Something put jobs that are not memstore's on its queue. They were not run.

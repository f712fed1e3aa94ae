# For `promtool test rules`. Each alert fires in its own trouble, and none fires in health.
rule_files: [../../deploy/prometheus/alerts.yml]
tests:
  - name: healthy, with one worker draining and the odd failure
    interval: 1m
    input_series:
      - {series: 'memstore_worker_ready{instance="a"}', values: 1x60}
      - {series: 'memstore_worker_ready{instance="b"}', values: 0x60}
      - {series: 'memstore_worker_alive{instance="a"}', values: 1x60}
      - {series: 'memstore_backlog_age_seconds{instance="a"}', values: 20x60}
      - {series: 'memstore_compactions_total{outcome="compacted"}', values: 0+100x60}
      - {series: 'memstore_compactions_total{outcome="failed"}', values: 0+1x60}
      - {series: 'memstore_compactions_total{outcome="deferred"}', values: 0+5x60}
      - {series: 'memstore_redis_check{check="eviction"}', values: 0x60}
      - {series: 'memstore_redis_check{check="memory"}', values: 0x60}
      - {series: 'memstore_refused_jobs_total', values: 3x60}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 50m, exp_samples: []}

  - name: everything wrong
    interval: 1m
    input_series:
      - {series: 'memstore_worker_ready{instance="a"}', values: 0x60}
      - {series: 'memstore_worker_alive{instance="a"}', values: 0x60}
      - {series: 'memstore_backlog_age_seconds{instance="a"}', values: 0+60x60}
      - {series: 'memstore_compactions_total{outcome="compacted"}', values: 0x60}
      - {series: 'memstore_compactions_total{outcome="failed"}', values: 0+1x60}
      - {series: 'memstore_compactions_total{outcome="deferred"}', values: 0+5x60}
      - {series: 'memstore_redis_check{check="eviction"}', values: 2x60}
      - {series: 'memstore_redis_check{check="memory"}', values: 1x60}
      - {series: 'memstore_refused_jobs_total', values: 0+1x60}
    promql_expr_test:
      - expr: count(count by (alertname) (ALERTS{alertstate="firing"}))
        eval_time: 50m
        exp_samples: [{value: 8}]

  - name: no worker at all
    interval: 1m
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 10m
        exp_samples: [{labels: '{alertname="MemstoreNoWorkerReady"}', value: 1}]

apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: worker
spec:
  scaleTargetRef: {name: worker}
  minReplicaCount: 1  # Never 0: it is the workers that report the backlog.
  maxReplicaCount: 10  # Keep this times MEMSTORE_CONCURRENCY within the model's rate limit.
  triggers:
    - type: prometheus
      metadata:
        serverAddress: http://prometheus.monitoring:9090
        # The threads that could be busy. The backlog alone falls to 0 once there are enough workers.
        query: max(memstore_backlog_sessions) + sum(memstore_worker_busy_threads)
        threshold: "12"  # For each worker: three quarters of MEMSTORE_CONCURRENCY.
        ignoreNullValues: "false"  # While Redis is down there is no figure, and the count is left as it is.

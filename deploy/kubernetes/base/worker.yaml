apiVersion: apps/v1
kind: Deployment
metadata:
  name: worker
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: worker}
  template:
    metadata:
      labels: {app.kubernetes.io/name: worker}
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9464"
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false  # A Service named memstore-metrics would overwrite MEMSTORE_METRICS_PORT.
      terminationGracePeriodSeconds: 150  # MEMSTORE_SUMMARY_TIMEOUT, and time to commit.
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: worker}
      containers:
        - name: worker
          image: memstore
          envFrom:
            - configMapRef: {name: worker-settings}
            - secretRef: {name: memstore-storage, optional: true}  # The archive and the keys.
          env:
            - name: REDIS_WORKER_PASSWORD
              valueFrom: {secretKeyRef: {name: memstore, key: REDIS_WORKER_PASSWORD}}
            - name: MEMSTORE_REDIS_URL
              value: redis://worker:$(REDIS_WORKER_PASSWORD)@redis:6379
            - name: ANTHROPIC_API_KEY
              valueFrom: {secretKeyRef: {name: memstore, key: ANTHROPIC_API_KEY, optional: true}}
            - name: OPENAI_API_KEY
              valueFrom: {secretKeyRef: {name: memstore, key: OPENAI_API_KEY, optional: true}}
          ports:
            - {name: metrics, containerPort: 9464}
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 30
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 15
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            requests: {cpu: 250m, memory: 256Mi}
            limits: {memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: worker
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow  # An outage of Redis must not block a node's drain.
  selector:
    matchLabels: {app.kubernetes.io/name: worker}

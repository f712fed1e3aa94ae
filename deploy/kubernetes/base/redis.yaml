# One Redis on one volume. For failover, leave this out and see docs/deployment.md.
apiVersion: v1
kind: Service
metadata:
  name: redis
spec:
  selector: {app.kubernetes.io/name: redis}
  ports:
    - {name: redis, port: 6379}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: redis
spec:
  serviceName: redis
  replicas: 1
  selector:
    matchLabels: {app.kubernetes.io/name: redis}
  template:
    metadata:
      labels: {app.kubernetes.io/name: redis}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 60
      securityContext:
        runAsNonRoot: true
        runAsUser: 999
        runAsGroup: 999
        fsGroup: 999
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: redis
          image: redis:8
          command: [sh, /etc/memstore/start.sh]
          workingDir: /data
          env:
            - name: REDIS_AGENT_PASSWORD
              valueFrom: {secretKeyRef: {name: memstore, key: REDIS_AGENT_PASSWORD}}
            - name: REDIS_WORKER_PASSWORD
              valueFrom: {secretKeyRef: {name: memstore, key: REDIS_WORKER_PASSWORD}}
            - name: REDIS_OPERATOR_PASSWORD
              valueFrom: {secretKeyRef: {name: memstore, key: REDIS_OPERATOR_PASSWORD}}
            - name: REDIS_ADMIN_PASSWORD
              valueFrom: {secretKeyRef: {name: memstore, key: REDIS_ADMIN_PASSWORD}}
            - name: MEMSTORE_ARCHIVE_URL  # It only decides the workers' rights.
              valueFrom: {secretKeyRef: {name: memstore-storage, key: MEMSTORE_ARCHIVE_URL, optional: true}}
          ports:
            - {name: redis, containerPort: 6379}
          # Redis listens while it loads its file, so a long load is not taken for a hang.
          livenessProbe:
            tcpSocket: {port: redis}
            periodSeconds: 10
            failureThreshold: 6
          # Not PING, which a Redis with a full disk refuses although it can still be read.
          readinessProbe:
            exec:
              command:
                - sh
                - -c
                - REDISCLI_AUTH=$REDIS_OPERATOR_PASSWORD redis-cli --user operator INFO persistence | grep -q ^loading:0
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            requests: {cpu: 500m, memory: 2Gi}
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: files, mountPath: /etc/memstore, readOnly: true}
      volumes:
        - name: files
          configMap: {name: redis-files}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 8Gi}

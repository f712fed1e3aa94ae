# Redis takes the workers, and pods labelled memstore-client=true in namespaces labelled the same.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: redis
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: redis}
  policyTypes: [Ingress, Egress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: worker}
        - namespaceSelector:
            matchLabels: {memstore-client: "true"}
          podSelector:
            matchLabels: {memstore-client: "true"}
      ports:
        - port: 6379
---
# Workers are scraped from the namespace `monitoring`, and reach Redis, DNS and HTTPS.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: worker
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: worker}
  policyTypes: [Ingress, Egress]
  ingress:
    - from:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: monitoring}
      ports:
        - port: 9464
  egress:
    - to:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: redis}
      ports:
        - port: 6379
    - ports:
        - {port: 53, protocol: UDP}
        - {port: 53, protocol: TCP}
        - port: 443

# Needs the Secret `memstore`, which docs/deployment.md shows how to make.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: memstore
resources:
  - namespace.yaml
  - ../../redis
  - redis.yaml
  - worker.yaml
  - network.yaml
images:
  - name: memstore
    newName: registry.invalid/memstore  # Yours, in an overlay. A bare name would be pulled from Docker Hub.
    newTag: 0.1.0
configMapGenerator:
  - name: worker-settings
    literals:
      - MEMSTORE_SUMMARIZER=anthropic
      - MEMSTORE_CONCURRENCY=16
      - MEMSTORE_SUMMARY_TIMEOUT=120

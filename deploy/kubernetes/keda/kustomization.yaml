# The base, scaled on the backlog. Needs KEDA, and a Prometheus that scrapes the workers.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: memstore
resources:
  - ../base
  - scaling.yaml
patches:
  - target: {kind: Deployment, name: worker}
    patch: '[{"op": "remove", "path": "/spec/replicas"}]'  # Or each apply would undo the scaling.

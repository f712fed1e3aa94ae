# The files in this folder as a ConfigMap, for ../kubernetes/base.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
configMapGenerator:
  - name: redis-files
    files: [redis.conf, acl.sh, start.sh]

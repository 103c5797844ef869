# Unpoison with one node each of Kafka, Redis and MinIO, without TLS or replicas. Not for data that matters.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: unpoison
resources:
  - ../../base
  - kafka.yaml
  - redis.yaml
  - minio.yaml
  - bucket.yaml
  - network.yaml
replicas:
  - {name: unpoison-journal, count: 1}
  - {name: unpoison-replayer, count: 1}
patches:
  - path: every-server.yaml
    target:
      kind: StatefulSet
  - target: {kind: NetworkPolicy, name: to-servers}
    patch: |
      - op: replace
        path: /spec/egress/0/to
        value:
          - podSelector:
              matchLabels: {app.kubernetes.io/component: server}
images:
  - name: unpoison
    newTag: 0.1.0
configMapGenerator:
  - name: unpoison-settings
    behavior: merge
    literals:
      - UNPOISON_REDIS=redis://redis.unpoison.svc:6379/0
      - UNPOISON_S3=s3://unpoison/trial
      - AWS_ENDPOINT_URL=http://minio.unpoison.svc:9000
  - name: kafka
    files:
      - kafka.properties

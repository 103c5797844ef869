apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: unpoison
labels:
  - pairs:
      app.kubernetes.io/name: unpoison
    # Not includeSelectors, which would also rewrite whom the network policies select.
    includeTemplates: true
resources:
  - namespace.yaml
  - journal.yaml
  - snapshotter.yaml
  - detector.yaml
  - replayer.yaml
  - console.yaml
  - drill.yaml
  - network.yaml
patches:
  - path: every-deployment.yaml
    target:
      kind: Deployment
  - path: every-service.yaml
    target:
      kind: Deployment
      name: unpoison-(journal|snapshotter|detector|replayer)
images:
  - name: unpoison
    newTag: 0.1.0
# A generated name ends in a hash of the content, so a change restarts the pods.
configMapGenerator:
  - name: unpoison-settings
    literals:
      - UNPOISON_KAFKA=kafka.unpoison.svc:9092
      - UNPOISON_S3=s3://unpoison/prod
      - UNPOISON_NAME=unpoison
      - UNPOISON_SHARDS=8
      - UNPOISON_LOG_FORMAT=json
      - AWS_DEFAULT_REGION=us-east-1
      - AWS_EC2_METADATA_DISABLED=true
  - name: unpoison-config
    files:
      - config.toml

# A pod more than there are shards would own none, so maxReplicaCount is the shard count. The replayer is not scaled.
apiVersion: keda.sh/v1alpha1
kind: TriggerAuthentication
metadata:
  name: unpoison-kafka
spec:
  secretTargetRef:
    - {parameter: username, name: unpoison-service, key: UNPOISON_KAFKA_USER}
    - {parameter: password, name: unpoison-service, key: UNPOISON_KAFKA_PASSWORD}
    - {parameter: ca, name: unpoison-ca, key: ca.pem}
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: unpoison-journal
spec:
  scaleTargetRef: {name: unpoison-journal}
  minReplicaCount: 2
  maxReplicaCount: 8
  triggers:
    - type: kafka
      authenticationRef: {name: unpoison-kafka}
      metadata:
        bootstrapServers: from UNPOISON_KAFKA
        topic: unpoison.actions
        consumerGroup: unpoison.journal
        lagThreshold: "5000"
        offsetResetPolicy: earliest
        tls: enable
        sasl: scram_sha512
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: unpoison-detector
spec:
  scaleTargetRef: {name: unpoison-detector}
  minReplicaCount: 1
  maxReplicaCount: 8
  triggers:
    - type: kafka
      authenticationRef: {name: unpoison-kafka}
      metadata:
        bootstrapServers: from UNPOISON_KAFKA
        topic: unpoison.actions
        consumerGroup: unpoison.detector
        lagThreshold: "5000"
        offsetResetPolicy: earliest
        tls: enable
        sasl: scram_sha512
---
# It commits only at a snapshot, so a lag of UNPOISON_SNAPSHOT_ACTIONS on each shard is normal. This is twice that.
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: unpoison-snapshotter
spec:
  scaleTargetRef: {name: unpoison-snapshotter}
  minReplicaCount: 1
  maxReplicaCount: 8
  triggers:
    - type: kafka
      authenticationRef: {name: unpoison-kafka}
      metadata:
        bootstrapServers: from UNPOISON_KAFKA
        topic: unpoison.actions
        consumerGroup: unpoison.snapshotter
        lagThreshold: "80000"
        offsetResetPolicy: earliest
        tls: enable
        sasl: scram_sha512

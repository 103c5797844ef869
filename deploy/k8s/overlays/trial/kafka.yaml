apiVersion: v1
kind: Service
metadata:
  name: kafka
spec:
  selector:
    app.kubernetes.io/name: kafka
  ports:
    - {name: client, port: 9092}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: kafka
spec:
  serviceName: kafka
  selector:
    matchLabels:
      app.kubernetes.io/name: kafka
  template:
    metadata:
      labels:
        app.kubernetes.io/name: kafka
    spec:
      containers:
        - name: server
          image: apache/kafka:4.1.1
          ports:
            - {name: client, containerPort: 9092}
          # The image's own entry point writes its properties to the root file system.
          command:
            - sh
            - -ec
            - |
              /opt/kafka/bin/kafka-storage.sh format --ignore-formatted --cluster-id unpoisonTrialCluster0A \
                --config /config/kafka.properties
              exec /opt/kafka/bin/kafka-server-start.sh /config/kafka.properties
          env:
            - {name: LOG_DIR, value: /tmp/logs}
            - {name: KAFKA_HEAP_OPTS, value: -Xms256m -Xmx768m}
            - {name: KAFKA_GC_LOG_OPTS, value: "-Xlog:gc=off"}
          resources:
            requests: {cpu: 250m, memory: 1Gi}
            limits: {memory: 1536Mi}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: config, mountPath: /config, readOnly: true}
      volumes:
        - name: config
          configMap: {name: kafka}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 10Gi}

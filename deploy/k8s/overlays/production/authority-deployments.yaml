# A patch: the certificate authorities of Kafka and Redis.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: any
spec:
  template:
    spec:
      containers:
        - name: unpoison
          volumeMounts:
            - {name: authority, mountPath: /etc/unpoison-ca, readOnly: true}
      volumes:
        - name: authority
          secret: {secretName: unpoison-ca}

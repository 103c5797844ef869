apiVersion: v1
kind: Service
metadata:
  name: redis
spec:
  selector:
    app.kubernetes.io/name: redis
  ports:
    - {name: client, port: 6379}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: redis
spec:
  serviceName: redis
  selector:
    matchLabels:
      app.kubernetes.io/name: redis
  template:
    metadata:
      labels:
        app.kubernetes.io/name: redis
    spec:
      containers:
        - name: server
          image: redis:8.8.0
          ports:
            - {name: client, containerPort: 6379}
          # Nothing is saved: the journals rebuild the view.
          command: [redis-server, --save, "", --protected-mode, "no", --maxmemory, 768mb, --maxmemory-policy, noeviction]
          resources:
            requests: {cpu: 100m, memory: 256Mi}
            limits: {memory: 1Gi}

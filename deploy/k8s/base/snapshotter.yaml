apiVersion: apps/v1
kind: Deployment
metadata:
  name: unpoison-snapshotter
spec:
  replicas: 1
  selector:
    matchLabels:
      app.kubernetes.io/component: snapshotter
  template:
    metadata:
      labels:
        app.kubernetes.io/component: snapshotter
    spec:
      containers:
        - name: unpoison
          image: unpoison
          command: [unpoison, serve, snapshotter]
          resources:
            requests: {cpu: 100m, memory: 256Mi}
            limits: {memory: 2Gi}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: unpoison-snapshotter
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/component: snapshotter

# One replayer works, and the other stands by.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: unpoison-replayer
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/component: replayer
  template:
    metadata:
      labels:
        app.kubernetes.io/component: replayer
    spec:
      containers:
        - name: unpoison
          image: unpoison
          command: [unpoison, serve, replayer]
          resources:
            requests: {cpu: 250m, memory: 256Mi}
            limits: {memory: 2Gi}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: unpoison-replayer
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/component: replayer

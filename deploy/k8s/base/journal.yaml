apiVersion: apps/v1
kind: Deployment
metadata:
  name: unpoison-journal
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/component: journal
  template:
    metadata:
      labels:
        app.kubernetes.io/component: journal
    spec:
      containers:
        - name: unpoison
          image: unpoison
          command: [unpoison, serve, journal]
          resources:
            requests: {cpu: 500m, memory: 256Mi}
            limits: {memory: 1Gi}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: unpoison-journal
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/component: journal

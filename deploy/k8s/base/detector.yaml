apiVersion: apps/v1
kind: Deployment
metadata:
  name: unpoison-detector
spec:
  replicas: 1
  selector:
    matchLabels:
      app.kubernetes.io/component: detector
  template:
    metadata:
      labels:
        app.kubernetes.io/component: detector
    spec:
      containers:
        - name: unpoison
          image: unpoison
          command: [unpoison, serve, detector]
          resources:
            requests: {cpu: 500m, memory: 512Mi}
            limits: {memory: 2Gi}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: unpoison-detector
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/component: detector

apiVersion: apps/v1
kind: Deployment
metadata:
  name: unpoison-console
spec:
  replicas: 1
  selector:
    matchLabels:
      app.kubernetes.io/component: console
  template:
    metadata:
      labels:
        app.kubernetes.io/component: console
    spec:
      serviceAccountName: unpoison-operator
      containers:
        - name: unpoison
          image: unpoison
          command: [unpoison, console, --host, 0.0.0.0, --port, "8080"]
          envFrom:
            - configMapRef: {name: unpoison-settings}
            - secretRef: {name: unpoison-operator}
          env:
            - name: UNPOISON_CONSOLE_TOKEN
              valueFrom:
                secretKeyRef: {name: unpoison-console, key: token}
          ports:
            - {name: http, containerPort: 8080}
          resources:
            requests: {cpu: 100m, memory: 256Mi}
            limits: {memory: 1Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: unpoison-console
spec:
  selector:
    app.kubernetes.io/component: console
  ports:
    - {name: http, port: 8080, targetPort: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: unpoison-console
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/component: console

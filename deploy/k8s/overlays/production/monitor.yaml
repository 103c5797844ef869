apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: unpoison
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: unpoison
    matchExpressions:
      - {key: app.kubernetes.io/component, operator: In, values: [journal, snapshotter, detector, replayer]}
  jobLabel: app.kubernetes.io/name
  podMetricsEndpoints:
    - {port: http, path: /metrics, interval: 30s}

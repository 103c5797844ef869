# Kafka and Redis ask for no password here, so whoever this lets in is an operator.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: from-clients
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/component: server}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: unpoison}
        - namespaceSelector:
            matchLabels: {unpoison/agents: allowed}
      ports: [{port: 9092}, {port: 6379}, {port: 9000}]

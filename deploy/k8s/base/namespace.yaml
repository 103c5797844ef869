apiVersion: v1
kind: Namespace
metadata:
  name: unpoison
  labels:
    pod-security.kubernetes.io/enforce: restricted
    pod-security.kubernetes.io/warn: restricted
    pod-security.kubernetes.io/audit: restricted
---
# Two accounts, so that a cloud role for the object store can differ between them. Neither may use the Kubernetes API.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: unpoison-service
automountServiceAccountToken: false
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: unpoison-operator
automountServiceAccountToken: false

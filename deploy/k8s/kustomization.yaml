# Unpoison alone, for servers that already run. The overlays also point at base/, since kustomize refuses an overlay
# that lies inside its base.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - base

# A patch: what the four services share.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: any
spec:
  template:
    spec:
      serviceAccountName: unpoison-service
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: unpoison
          matchLabelKeys: [app.kubernetes.io/component]
      containers:
        - name: unpoison
          envFrom:
            - configMapRef: {name: unpoison-settings}
            - secretRef: {name: unpoison-service}
          env:
            - {name: UNPOISON_HTTP, value: "0.0.0.0:9090"}
            - {name: UNPOISON_CONFIG, value: /etc/unpoison/config.toml}
          ports:
            - {name: http, containerPort: 9090}
          volumeMounts:
            - {name: config, mountPath: /etc/unpoison, readOnly: true}
      volumes:
        - name: config
          configMap: {name: unpoison-config}

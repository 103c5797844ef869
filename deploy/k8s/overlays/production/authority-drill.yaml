# A patch: the same authorities for the drill.
apiVersion: batch/v1
kind: CronJob
metadata:
  name: unpoison-drill
spec:
  jobTemplate:
    spec:
      template:
        spec:
          containers:
            - name: unpoison
              volumeMounts:
                - {name: authority, mountPath: /etc/unpoison-ca, readOnly: true}
          volumes:
            - name: authority
              secret: {secretName: unpoison-ca}

apiVersion: batch/v1
kind: Job
metadata:
  name: unpoison-bucket
spec:
  # It fails until MinIO is up.
  backoffLimit: 20
  # A Job cannot be changed, so it must be gone before the next image is applied.
  ttlSecondsAfterFinished: 60
  template:
    metadata:
      labels:
        app.kubernetes.io/name: unpoison
        app.kubernetes.io/component: bucket
    spec:
      restartPolicy: OnFailure
      serviceAccountName: unpoison-service
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: unpoison
          image: unpoison
          command:
            - python
            - -c
            - |
              import boto3, contextlib, os
              s3 = boto3.client("s3")
              with contextlib.suppress(s3.exceptions.BucketAlreadyOwnedByYou):
                  s3.create_bucket(Bucket=os.environ["UNPOISON_S3"].split("/")[2])
          envFrom:
            - configMapRef: {name: unpoison-settings}
            - secretRef: {name: unpoison-service}
          resources:
            requests: {cpu: 50m, memory: 64Mi}
            limits: {memory: 256Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}

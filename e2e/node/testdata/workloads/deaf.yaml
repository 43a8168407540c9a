# A pod in which no process handles SIGUSR1.
apiVersion: batch/v1
kind: Job
metadata: {name: deaf}
spec:
  backoffLimit: 0
  template:
    metadata:
      labels: {app: deaf}
    spec:
      restartPolicy: Never
      terminationGracePeriodSeconds: 1
      containers:
        - name: deaf
          image: docker.io/library/busybox:1.37
          command: [sh, -c]
          args:
            - |
              touch /notes/deaf-started
              sleep 1000000; echo "the sleep has ended"
          volumeMounts: [{name: notes, mountPath: /notes}]
      volumes:
        - name: notes
          hostPath: {path: /var/lib/notes, type: DirectoryOrCreate}

# A trainer that checkpoints on SIGUSR1, under a shell that has no handler for it.
apiVersion: batch/v1
kind: Job
metadata: {name: trainer}
spec:
  backoffLimit: 0
  template:
    metadata:
      labels: {app: trainer}
    spec:
      restartPolicy: Never
      terminationGracePeriodSeconds: 1
      containers:
        - name: trainer
          image: docker.io/library/busybox:1.37
          command: [sh, -c]
          args:
            - |
              sh -c 'trap "touch /notes/checkpoint" USR1; touch /notes/trainer-started; while :; do sleep 1; done'; echo "the trainer has ended"
          volumeMounts: [{name: notes, mountPath: /notes}]
      volumes:
        - name: notes
          hostPath: {path: /var/lib/notes, type: DirectoryOrCreate}

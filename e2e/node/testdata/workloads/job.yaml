# A Job that runs until it finds a note to finish.
apiVersion: batch/v1
kind: Job
metadata: {name: job}
spec:
  backoffLimit: 0
  template:
    metadata:
      labels: {app: job}
    spec:
      restartPolicy: Never
      terminationGracePeriodSeconds: 1
      containers:
        - name: job
          image: docker.io/library/busybox:1.37
          command: [sh, -c]
          args:
            - |
              touch /notes/job-started
              until [ -e /notes/finish ]; do sleep 1; done
          volumeMounts: [{name: notes, mountPath: /notes}]
      volumes:
        - name: notes
          hostPath: {path: /var/lib/notes, type: DirectoryOrCreate}

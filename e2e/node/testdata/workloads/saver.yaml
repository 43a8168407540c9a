# A server that needs more than a minute to save its work. Once that is saved, it stops at once.
apiVersion: apps/v1
kind: Deployment
metadata: {name: saver}
spec:
  strategy: {type: Recreate} # there is no other node for a replacement to start on first
  selector:
    matchLabels: {app: saver}
  template:
    metadata:
      labels: {app: saver}
    spec:
      terminationGracePeriodSeconds: 600
      containers:
        - name: saver
          image: docker.io/library/busybox:1.37
          command: [sh, -c]
          args:
            - |
              trap '[ -e /notes/saved ] || sleep 75; touch /notes/saved; exit' TERM
              touch /notes/saver-started
              sleep 1000000 & wait
          volumeMounts: [{name: notes, mountPath: /notes}]
      volumes:
        - name: notes
          hostPath: {path: /var/lib/notes, type: DirectoryOrCreate}

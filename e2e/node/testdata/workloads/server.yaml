# A server that stops at once.
apiVersion: apps/v1
kind: Deployment
metadata: {name: server}
spec:
  strategy: {type: Recreate} # there is no other node for a replacement to start on first
  selector:
    matchLabels: {app: server}
  template:
    metadata:
      labels: {app: server}
    spec:
      containers:
        - name: server
          image: docker.io/library/busybox:1.37
          command: [sh, -c]
          args:
            - |
              trap exit TERM
              touch /notes/server-started
              sleep 1000000 & wait
          volumeMounts: [{name: notes, mountPath: /notes}]
      volumes:
        - name: notes
          hostPath: {path: /var/lib/notes, type: DirectoryOrCreate}

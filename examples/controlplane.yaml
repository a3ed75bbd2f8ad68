# Control-plane machines get the cluster's CA keys, so each waits for approval.
apiVersion: muster/v1
kind: Grant
metadata:
  name: control-plane
spec:
  role: controlplane
  evidence:
    token: {}
  maxMembers: 5

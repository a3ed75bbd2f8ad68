# Whole clusters join this one, their hub, with `muster cluster agent`. Each waits for approval.
apiVersion: muster/v1
kind: Grant
metadata:
  name: spokes
spec:
  role: cluster
  evidence:
    token: {}
  # cluster: {clusterRole: view}   # their rights, each in its own namespace; default: muster-cluster
  # services: [apiserver]          # for those that reach the hub only through muster

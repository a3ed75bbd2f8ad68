# Machines join with a secret of one use: `muster ticket by-hand`.
apiVersion: muster/v1
kind: Grant
metadata:
  name: by-hand
spec:
  evidence:
    token: {}
  # The API server reaches kubelets at their addresses in this network.
  networks: [10.0.0.0/16]

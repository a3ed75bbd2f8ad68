# Nodes that are already in the cluster join with their kubelet's certificate.
apiVersion: muster/v1
kind: Grant
metadata:
  name: adopt
spec:
  evidence:
    kubelet: {}
  networks: [10.0.0.0/16]

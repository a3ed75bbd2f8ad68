# Machines join with a JWT from their platform, and a ticket that may be public.
apiVersion: muster/v1
kind: Grant
metadata:
  name: workers
spec:
  evidence:
    oidc:
      issuer: https://id.example.com
      audience: muster
  when: claims.pool == "workers"
  memberName: claims.hostname
  networks: [10.0.0.0/16]
  maxMembers: 500
  certificates:
    - kubelet
    - kubelet-server
    - kube-proxy
    - name: log-shipper
      commonName: "logs:{name}"
      groups: [log-shippers]
      ttl: 1d

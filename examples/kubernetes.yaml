# Pods of another cluster join with `muster agent --jwt-source kubernetes`.
apiVersion: muster/v1
kind: Grant
metadata:
  name: kubernetes
spec:
  evidence:
    oidc:
      issuer: https://kubernetes.default.svc.cluster.local
      audience: muster
      bindKey: true
      # sub is the service account, which pods share.
      subject: claims["kubernetes.io"].pod.uid
      # jwks: what `kubectl get --raw /openid/v1/jwks` prints there, in single quotes
  when: claims.sub == "system:serviceaccount:default:nodes"
  memberName: claims["kubernetes.io"].pod.name

# Written by muster agent, which undoes changes to this file.
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication:
  anonymous:
    enabled: false
  webhook:
    enabled: true
  x509:
    clientCAFile: /var/lib/muster/agent/pki/ca.crt
authorization:
  mode: Webhook
rotateCertificates: false
serverTLSBootstrap: false
tlsCertFile: /var/lib/muster/agent/pki/kubelet-server.pem
tlsPrivateKeyFile: /var/lib/muster/agent/pki/kubelet-server.pem

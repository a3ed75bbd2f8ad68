# Flags of `muster server`, for the package's muster-server.service.
# The unit that `muster server install` writes does not read this file.
listen: ":7443"
# advertise: [muster.example.com:7443]
# kubeconfig: /etc/muster/kubeconfig

# Flags of `muster server`, for the package's muster-server.service.
# `muster server install` copies them if that service is enabled. The unit that it writes does not read this file.
listen: ":7443"
# advertise: [muster.example.com:7443]
# kubeconfig: /etc/muster/kubeconfig

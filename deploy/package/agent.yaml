# Flags of `muster agent`, for the package's muster-agent.service.
# `muster agent install` copies them if that service is enabled. The unit that it writes does not read this file.
ticket-file: /etc/muster/ticket
restart-kubelet: true
# tpm: /dev/tpmrm0

# Flags of `muster agent`, for the package's muster-agent.service.
# The unit that `muster agent install` writes does not read this file.
ticket-file: /etc/muster/ticket
# tpm: /dev/tpmrm0
# restart-kubelet: true

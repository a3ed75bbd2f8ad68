# Machines join by their TPM: `muster agent --tpm /dev/tpmrm0`.
apiVersion: muster/v1
kind: Grant
metadata:
  name: tpm
spec:
  evidence:
    tpm:
      # What `muster tpm identify` prints on each machine.
      ekHashes:
        - "0000000000000000000000000000000000000000000000000000000000000000"
  networks: [10.0.0.0/16]

# EC2 instances join by their role. The agent needs nothing but the ticket.
apiVersion: muster/v1
kind: Grant
metadata:
  name: aws
spec:
  evidence:
    aws:
      accounts: ["123456789012"]
      region: eu-west-1
  # Only EC2 may be able to assume this role.
  when: claims.role == "nodes" && claims.tags.pool == "workers"
  memberName: claims.privateName
  node:
    providerID: '"aws:///" + claims.zone + "/" + claims.instanceID'

# Compute Engine instances join with `muster agent --jwt-source gcp`.
apiVersion: muster/v1
kind: Grant
metadata:
  name: gcp
spec:
  evidence:
    oidc:
      issuer: https://accounts.google.com
      audience: muster
      bindKey: true
      # sub is the service account, which instances share.
      subject: claims.google.compute_engine.instance_id
  when: >-
    claims.google.compute_engine.project_id == "my-project" &&
    claims.email == "nodes@my-project.iam.gserviceaccount.com"
  memberName: claims.google.compute_engine.instance_name

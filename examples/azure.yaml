# Azure virtual machines join with `muster agent --jwt-source azure`.
apiVersion: muster/v1
kind: Grant
metadata:
  name: azure
spec:
  evidence:
    oidc:
      issuer: https://sts.windows.net/TENANT/
      # The ID URI of an application that is registered in the tenant.
      audience: api://muster
      # sub is the identity, which machines may share. The machine is in
      # xms_az_rid, or with a system-assigned identity in xms_mirid.
      subject: claims.?xms_az_rid.orValue(claims.xms_mirid).lowerAscii()
  when: >-
    claims.?xms_az_rid.orValue(claims.xms_mirid).lowerAscii().startsWith(
    "/subscriptions/SUBSCRIPTION/resourcegroups/nodes/providers/microsoft.compute/virtualmachines/".lowerAscii())
  memberName: claims.?xms_az_rid.orValue(claims.xms_mirid).split("/")[8]

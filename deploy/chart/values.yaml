# Required: the name that `make dist` printed, or the one that you pushed the image under.
image: ""
imagePullPolicy: IfNotPresent
imagePullSecrets: []

# The Secret that has the ticket. It may be deleted once the cluster has joined.
ticketSecret:
  name: muster-ticket
  key: ticket

# The cluster's name on the hub. Default: the grant's choice, or one from the UID of kube-system.
clusterName: ""

# One leads, and the others stand by.
replicas: 2

# More flags of `muster cluster agent`, such as --jwt-source=kubernetes or --expose=apiserver.
extraArgs: []
# More variables, as a container has them, such as HTTPS_PROXY.
env: []
# For evidence in files, such as a device's certificate.
volumes: []
volumeMounts: []

resources:
  requests: {cpu: 10m, memory: 64Mi}
  limits: {memory: 256Mi}
podAnnotations: {}
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}

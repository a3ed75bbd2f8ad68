# A test keeps these rights the same as those in deploy/cluster-agent.yaml.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: muster-agent
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "muster.labels" . | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: muster-agent
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "muster.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [muster-agent, hub-kubeconfig, hub-secrets]
    verbs: [get, update]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [muster-agent]
    verbs: [get, update]
  # RBAC cannot limit these to a name.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  # For --jwt-source kubernetes.
  - apiGroups: [""]
    resources: [serviceaccounts/token]
    resourceNames: [muster-agent]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: muster-agent
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "muster.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: muster-agent}
subjects:
  - {kind: ServiceAccount, name: muster-agent, namespace: {{ .Release.Namespace | quote }} }
---
# The UID of kube-system tells this cluster from others.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: muster-agent-{{ .Release.Namespace }}
  labels: {{- include "muster.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [namespaces]
    resourceNames: [kube-system]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: muster-agent-{{ .Release.Namespace }}
  labels: {{- include "muster.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "muster-agent-{{ .Release.Namespace }}"}
subjects:
  - {kind: ServiceAccount, name: muster-agent, namespace: {{ .Release.Namespace | quote }} }

{{- if contains "muster1_" (toJson .Values) }}
{{- fail "a value holds a ticket, which all who may read pods would see: put it in a Secret, and name that in ticketSecret" }}
{{- end }}
# The agent's Secrets and Lease have fixed names, so a namespace has room for one release.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: muster-agent
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "muster.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels: {{- include "muster.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "muster.labels" . | nindent 8 }}
      annotations: {{ toJson .Values.podAnnotations }}
    spec:
      serviceAccountName: muster-agent
      # The agent reads MUSTER_* as flags, and a Service named muster would set some.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: agent
          image: {{ required "set image to the name that `make dist` printed, or to the one that you pushed it under" .Values.image | quote }}
          imagePullPolicy: {{ .Values.imagePullPolicy }}
          args:
            - cluster
            - agent
            - --ticket-file=/etc/muster/ticket
            {{- with .Values.clusterName }}
            - --name={{ . }}
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env: {{ toJson .Values.env }}
          resources: {{ toJson .Values.resources }}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: ticket, mountPath: /etc/muster, readOnly: true}
            {{- range .Values.volumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        - name: ticket
          secret:
            secretName: {{ .Values.ticketSecret.name | quote }}
            items: [{key: {{ .Values.ticketSecret.key | quote }}, path: ticket}]
            defaultMode: 0440
            # A cluster that has joined needs no ticket.
            optional: true
        {{- range .Values.volumes }}
        - {{ toJson . }}
        {{- end }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "muster.selector" . | nindent 14 }}
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      priorityClassName: {{ .Values.priorityClassName | quote }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      affinity: {{ toJson .Values.affinity }}

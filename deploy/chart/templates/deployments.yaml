{{- range $part := include "roadstead.parts" . | fromJsonArray }}
{{- $settings := $part.settings }}
{{- $secrets := dict }}
{{- if $part.env.WEBHOOK_CERT_DIR }}{{ $_ := set $secrets "webhook" $.Values.webhooks.certSecret }}{{ end }}
{{- if $part.env.OIDC_CLIENT_SECRET_FILE }}{{ $_ := set $secrets "oidc" $.Values.console.oidc.clientSecret.name }}{{ end }}
{{- include "roadstead.account" (dict "root" $ "name" $part.name "roles" $part.roles) }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $part.name }}
  namespace: {{ quote $.Release.Namespace }}
  labels:
    {{- include "roadstead.labels" $ | nindent 4 }}
    {{- include "roadstead.selector" $part | nindent 4 }}
  {{- if eq $part.key "controllers" }}
  annotations:
    roadstead.dev/components: {{ include "roadstead.componentsEver" $ | fromJsonArray | join "," }}
  {{- end }}
spec:
  replicas: {{ $settings.replicas }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {{- include "roadstead.selector" $part | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "roadstead.labels" $ | nindent 8 }}
        {{- include "roadstead.selector" $part | nindent 8 }}
        {{- with $settings.labels }}{{ toYaml . | nindent 8 }}{{ end }}
      {{- with $settings.annotations }}
      annotations: {{ toJson . }}
      {{- end }}
    spec:
      serviceAccountName: {{ $part.name }}
      {{- include "roadstead.pod" (list $ $settings) | nindent 6 }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels: {{- include "roadstead.selector" $part | nindent 14 }}
      containers:
        - {{ include "roadstead.container" (list $ $settings) | indent 10 | trim }}
          args:
            - run
            {{- range $flag, $value := $.Values.flags }}
            {{- if and (not (kindIs "invalid" $value)) (or (eq $part.key "console") (not (hasPrefix "oidc-" $flag))) }}
            {{- /* A number arrives as a float, which would be printed as 1e+06. */}}
            - {{ printf "--%s=%s" $flag (ternary (toJson $value) (join "," $value) (kindIs "float64" $value)) | quote }}
            {{- end }}
            {{- end }}
          env:
            - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            {{- if $part.ports.kubelet }}
            - {name: ROADSTEAD_KUBELET_ADDRESS, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
            {{- end }}
            {{- range $name, $value := $part.env }}
            {{- if $value }}
            - {name: ROADSTEAD_{{ $name }}, value: {{ quote $value }}}
            {{- end }}
            {{- end }}
            {{- range $settings.env }}
            - {{ toJson . }}
            {{- end }}
          ports:
            {{- range $name, $port := merge (dict "metrics" 8080 "health" 8081) $part.ports }}
            - {name: {{ $name }}, containerPort: {{ $port }}}
            {{- end }}
          readinessProbe:
            httpGet: {path: /readyz, port: health}
            periodSeconds: 2
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: health}
            timeoutSeconds: 5
            failureThreshold: 6
          {{- if ne $part.key "controllers" }}
          # A Service goes on sending for a moment. The controllers see to that themselves, after handing over the Lease.
          lifecycle:
            preStop: {sleep: {seconds: 3}}
          {{- end }}
      {{- if or $secrets $settings.volumes }}
          volumeMounts:
            {{- range $name, $_ := $secrets }}
            - {name: {{ $name }}, mountPath: /etc/roadstead/{{ $name }}, readOnly: true}
            {{- end }}
            {{- range $settings.volumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        {{- range $name, $secret := $secrets }}
        - {name: {{ $name }}, secret: {secretName: {{ quote $secret }}}}
        {{- end }}
        {{- range $settings.volumes }}
        - {{ toJson . }}
        {{- end }}
      {{- end }}
{{- /* A budget for a lone replica could only block a drain. */}}
{{- if and $settings.disruptionBudget (gt (int $settings.replicas) 1) }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ $part.name }}
  namespace: {{ quote $.Release.Namespace }}
  labels: {{- include "roadstead.labels" $ | nindent 4 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "roadstead.selector" $part | nindent 6 }}
{{- end }}
{{- end }}

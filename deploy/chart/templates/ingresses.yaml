{{- range $part := include "roadstead.parts" . | fromJsonArray }}
{{- $ingress := $part.ingress | default dict }}
{{- if $ingress.host }}
{{- $hosts := list $ingress.host }}
{{- with $part.domain }}{{ $hosts = append $hosts (printf "*.%s" .) }}{{ end }}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: {{ $part.name }}
  namespace: {{ quote $.Release.Namespace }}
  labels: {{- include "roadstead.labels" $ | nindent 4 }}
  {{- with $ingress.annotations }}
  annotations: {{ toJson . }}
  {{- end }}
spec:
  {{- with $ingress.className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  tls:
    - hosts: {{ toJson $hosts }}
      {{- with $ingress.tlsSecret }}
      secretName: {{ quote . }}
      {{- end }}
  rules:
    {{- range $hosts }}
    - host: {{ quote . }}
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service: {name: {{ $part.name }}, port: {name: http}}
    {{- end }}
{{- end }}
{{- end }}

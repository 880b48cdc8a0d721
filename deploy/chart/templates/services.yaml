{{- $outside := dict "webhook" 443 "http" 80 "ssh" .Values.bastion.service.port }}
{{- range $part := include "roadstead.parts" . | fromJsonArray }}
{{- range $port, $_ := omit $part.ports "kubelet" }}
{{- $exposed := ternary $.Values.bastion.service dict (eq $port "ssh") }}
{{- $type := $exposed.type | default "ClusterIP" }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $part.name }}
  namespace: {{ quote $.Release.Namespace }}
  labels: {{- include "roadstead.labels" $ | nindent 4 }}
  {{- with $part.settings.serviceAnnotations }}
  annotations: {{ toJson . }}
  {{- end }}
spec:
  type: {{ $type }}
  {{- if ne $type "ClusterIP" }}
  externalTrafficPolicy: {{ $exposed.externalTrafficPolicy }}
  {{- end }}
  {{- if and (eq $type "LoadBalancer") $exposed.loadBalancerSourceRanges }}
  loadBalancerSourceRanges: {{ toJson $exposed.loadBalancerSourceRanges }}
  {{- end }}
  selector: {{- include "roadstead.selector" $part | nindent 4 }}
  ports:
    - name: {{ $port }}
      port: {{ get $outside $port }}
      targetPort: {{ $port }}
      {{- if and (ne $type "ClusterIP") $exposed.nodePort }}
      nodePort: {{ $exposed.nodePort }}
      {{- end }}
{{- end }}
{{- end }}

{{- /* What the schema cannot say. */ -}}
{{- $on := include "roadstead.components" . | fromJsonArray }}
{{- if not (without $on "console") }}
  {{- fail "turn on at least one of queue, offload, schedules, bastion and labs" }}
{{- end }}
{{- if and (has "bastion" $on) (ne .Values.bastion.mode "garden") (not .Values.bastion.advertise) }}
  {{- fail "set bastion.advertise to the HOST[:PORT] at which users will reach the Service roadstead-jump-host" }}
{{- end }}
{{- if and (has "bastion" $on) (eq .Values.bastion.mode "extension") (not (get .Values.flags "bastion-extension-types")) }}
  {{- fail "an extension needs flags.bastion-extension-types, and the garden's kubeconfig in flags.garden-kubeconfig" }}
{{- end }}
{{- if has "labs" $on }}
  {{- if eq .Values.labs.namespace .Release.Namespace }}
    {{- fail "labs.namespace must differ from the release's, since the shell server may read its Secrets and exec in its pods" }}
  {{- end }}
  {{- $shell := .Values.labs.shell.ingress.host }}
  {{- if and $shell (has $shell (list .Values.console.ingress.host .Values.labs.api.ingress.host)) }}
    {{- fail "labs.shell.ingress.host must be a host of its own, or learners' pages could read the console's credentials" }}
  {{- end }}
  {{- if and (has "console" $on) .Values.labs.api.ingress.host }}
    {{- fail "the console serves the labs API; set console.ingress.host in place of labs.api.ingress.host" }}
  {{- end }}
{{- end }}
{{- $oidc := .Values.console.oidc }}
{{- if and (or $oidc.issuerUrl $oidc.clientId $oidc.clientSecret.name) (not (and $oidc.issuerUrl $oidc.clientId)) }}
  {{- fail "console.oidc needs both issuerUrl and clientId" }}
{{- end }}

{{- $known := (.Files.Get "files/generated.yaml" | fromYaml).flags }}
{{- $own := list "components" "observe" "namespace" "webhooks" "webhook-service" "webhook-host" "webhook-cert-dir" "leader-elect"
      "bastion-mode" "bastion-parts" "ssh-advertise" "labs-namespace" "labs-run-terraform" "labs-parts" "shell-advertise"
      "shell-machine-domain" "oidc-issuer-url" "oidc-client-id" "oidc-client-secret-file" }}
{{- range $flag, $_ := .Values.flags }}
  {{- if not (has $flag $known) }}
    {{- fail (printf "flags.%s is not a flag of `roadstead run`" $flag) }}
  {{- else if or (has $flag $own) (hasSuffix "-listen" $flag) }}
    {{- fail (printf "flags.%s is set by the chart, from its other values" $flag) }}
  {{- end }}
{{- end }}

{{- /* An observer cannot remove the webhooks of an installation that wrote, and they would refuse every queued job. */}}
{{- if and .Values.observe (lookup "admissionregistration.k8s.io/v1" "MutatingWebhookConfiguration" "" "roadstead") }}
  {{- fail "Roadstead's webhooks are registered; uninstall it before you install with observe=true" }}
{{- end }}

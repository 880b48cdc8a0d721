{{- /* Where Kueue runs, the queues are Kueue's, and Roadstead labels no job. */ -}}
{{- $kueue := lookup "admissionregistration.k8s.io/v1" "MutatingWebhookConfiguration" "" "kueue-mutating-webhook-configuration" }}
{{- if and .Values.queue.enabled .Values.queue.guardDefaultQueues .Values.webhooks.enabled (not .Values.observe) (not $kueue) }}
# The webhook that sends an unlabelled job to its namespace's default queue fails open, since it sees every Job of the
# cluster. This closes that gap from inside the API server, and only in namespaces that have such a queue.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: roadstead-default-queues
  labels: {{- include "roadstead.labels" . | nindent 4 }}
spec:
  failurePolicy: Ignore # Without LocalQueue's definition there is no quota to guard.
  paramKind: {apiVersion: kueue.x-k8s.io/v1beta2, kind: LocalQueue}
  matchConstraints:
    objectSelector:
      matchExpressions:
        - {key: kueue.x-k8s.io/queue-name, operator: DoesNotExist}
    resourceRules:
      - {operations: [CREATE], apiGroups: [batch], apiVersions: [v1], resources: [jobs]}
      - {operations: [CREATE], apiGroups: [jobset.x-k8s.io], apiVersions: [v1alpha2], resources: [jobsets]}
      - {operations: [CREATE], apiGroups: [kubeflow.org], apiVersions: [v1], resources: [pytorchjobs]}
      - {operations: [CREATE], apiGroups: [ray.io], apiVersions: [v1], resources: [rayjobs, rayclusters]}
  # What the webhook leaves alone.
  matchConditions:
    - name: not-roadstead
      expression: request.userInfo.username != 'system:serviceaccount:{{ .Release.Namespace }}:roadstead'
    - name: not-part-of-something
      expression: >-
        object.metadata.?ownerReferences.orValue([]).all(owner,
        !owner.?controller.orValue(false) || owner.kind in ['CronJob', 'RayCronJob'])
    - name: not-managed-by-another
      expression: >-
        object.?spec.?runPolicy.?managedBy.or(object.?spec.?managedBy).orValue('kubernetes.io/job-controller') in
        ['kubernetes.io/job-controller', 'jobset.sigs.k8s.io/jobset-controller', 'kubeflow.org/training-operator',
        'ray.io/kuberay-operator']
    - name: not-on-another-ray-cluster
      expression: size(object.?spec.?clusterSelector.orValue({})) == 0
  validations:
    - expression: "false"
      reason: Forbidden
      message: this namespace has a default queue, and Roadstead did not answer to put the job in it; try again shortly
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: roadstead-default-queues
  labels: {{- include "roadstead.labels" . | nindent 4 }}
spec:
  policyName: roadstead-default-queues
  validationActions: [Deny]
  paramRef: {name: default, parameterNotFoundAction: Allow}
{{- end }}

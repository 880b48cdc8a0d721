# Prometheus rules. Every replica reports the same gauges, hence each `max`. Only `critical` is worth a page.
groups:
  - name: roadstead
    rules:
      - alert: RoadsteadHasNoLeader
        expr: max(roadstead_leader) == 0 or absent(roadstead_leader)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No replica of the controllers leads, so nothing new starts. Running work goes on.
          description: Run `roadstead doctor`, and read the log of the Deployment `roadstead`.
      - alert: RoadsteadUnreachable
        expr: max(aggregator_unavailable_apiservice{name="v1alpha1.live.roadstead.dev"}) == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The API server cannot call Roadstead, so it refuses every queued job.
          description: Run `roadstead doctor`. A firewall or NetworkPolicy may be closed to port 9443.
      - alert: RoadsteadReplicaDown
        expr: up{job="roadstead"} == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The pod {{ $labels.pod }} does not answer.
          description: See its Events and its previous log.
      - alert: RoadsteadCallsFail
        expr: >-
          sum(rate(roadstead_api_requests_total{cluster="hub", code=~"0|401|403|429|5.."}[10m]))
          / sum(rate(roadstead_api_requests_total{cluster="hub"}[10m])) > 0.2
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of Roadstead's calls to the hub fail."
          description: "`roadstead doctor` names a missing right. Otherwise the API server is in trouble."
      - alert: RoadsteadMemberLost
        expr: max by (cluster) (roadstead_cluster_reachable) == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The cluster {{ $labels.cluster }} does not answer. Its jobs keep their quota, and it gets no more.
          description: "`roadstead cluster list` says why."
      - alert: RoadsteadTargetLost
        expr: max by (node) (roadstead_offload_target_up) == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The target behind the virtual node {{ $labels.node }} does not answer.
          description: Its Target's conditions say why.
      - alert: RoadsteadQueueInactive
        expr: max by (queue) (roadstead_queue_active) == 0 and max by (queue) (roadstead_queue_pending_jobs) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Jobs wait in the ClusterQueue {{ $labels.queue }}, which admits nothing.
          description: Its condition `Active` says why.
      - alert: RoadsteadReservationAtRisk
        expr: max(roadstead_reservations_at_risk) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: A confirmed reservation may not get its room.
          description: "`kubectl get reservations -A` lists them, and the condition `AtRisk` says why."
      - alert: RoadsteadScheduleFailing
        expr: max by (namespace, schedule) (roadstead_schedule_healthy) == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The last run of the schedule {{ $labels.namespace }}/{{ $labels.schedule }} did not succeed.
          description: "`roadstead schedule history {{ $labels.schedule }} -n {{ $labels.namespace }}` says why."
      - alert: RoadsteadScheduleMissedSlots
        expr: max by (namespace, schedule) (increase(roadstead_schedule_missed_slots_total[1h])) > 0
        labels: {severity: warning}
        annotations:
          summary: The schedule {{ $labels.namespace }}/{{ $labels.schedule }} had a slot with no run.
          description: Its Events say why.
      - alert: RoadsteadLabMachinesFail
        expr: sum by (provisioner) (increase(roadstead_labs_machine_failures_total[15m])) > 3
        labels: {severity: warning}
        annotations:
          summary: Lab machines of the provisioner {{ $labels.provisioner }} keep failing to start.
          description: The Events in the labs namespace say why.

# Two teams share 12 CPUs. Each is sure of 6, and may borrow what the other leaves idle.
# Quota counts the whole fleet, whichever cluster a job runs on.

# A flavor is a class of nodes. With no `nodeLabels`, it is all of them.
apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata:
  name: any
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata:
  name: research
  annotations:
    roadstead.dev/backfill: balanced # Small jobs go first, but never delay the job that is first in line.
    roadstead.dev/default-time-limit: 4h # Limits are what start times are worked out from.
spec:
  cohortName: campus # Queues in one cohort lend to each other.
  namespaceSelector: {} # Open to every namespace. Without this line, to none.
  preemption:
    reclaimWithinCohort: Any # Take back what was lent, when it is needed.
  resourceGroups:
    - coveredResources: [cpu, memory]
      flavors:
        - name: any
          resources:
            - {name: cpu, nominalQuota: 6}
            - {name: memory, nominalQuota: 12Gi}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata:
  name: teaching
  annotations:
    roadstead.dev/backfill: balanced
    roadstead.dev/default-time-limit: 4h
spec:
  cohortName: campus
  namespaceSelector: {}
  preemption:
    reclaimWithinCohort: Any
  resourceGroups:
    - coveredResources: [cpu, memory]
      flavors:
        - name: any
          resources:
            - {name: cpu, nominalQuota: 6}
            - {name: memory, nominalQuota: 12Gi}
---
# A job names a LocalQueue in its own namespace, which leads to a ClusterQueue.
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata:
  name: research
spec:
  clusterQueue: research
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata:
  name: teaching
spec:
  clusterQueue: teaching
---
# Jobs that name no class have priority 0.
apiVersion: kueue.x-k8s.io/v1beta2
kind: WorkloadPriorityClass
metadata:
  name: high
value: 100

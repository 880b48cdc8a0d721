# A Job that finds the commonest word in a text. Both are created on the hub alone.
# The Job runs on a member, and Roadstead copies the ConfigMap there with it.
apiVersion: v1
kind: ConfigMap
metadata:
  name: words
data:
  text: |
    ships wait in a roadstead until the harbour has room
    small ships soon find a berth and large ships wait longer
---
apiVersion: batch/v1
kind: Job
metadata:
  name: words
  labels:
    kueue.x-k8s.io/queue-name: teaching
  annotations:
    # Any cluster but the hub. In a fleet with no members, the Job waits for one.
    roadstead.dev/cluster-selector: roadstead.dev/cluster!=hub
spec:
  suspend: true
  template:
    spec:
      restartPolicy: Never
      volumes:
        - {name: input, configMap: {name: words}}
      containers:
        - name: main
          image: busybox:1.37
          resources: {requests: {cpu: 4}}
          volumeMounts:
            - {name: input, mountPath: /input}
          command:
            - sh
            - -c
            - |
              tr ' ' '\n' < /input/text | sort | uniq -c | sort -rn |
                awk 'NR == 1 { print "the commonest word is " $2 ", " $1 " times" }'
              sleep 4

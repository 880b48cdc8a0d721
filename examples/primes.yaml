# A gang: four pods that each count the primes in a quarter of the numbers up to 4,000.
# The Job waits until all four fit one cluster, so none holds a node while the others cannot start.
apiVersion: batch/v1
kind: Job
metadata:
  name: primes
  labels:
    kueue.x-k8s.io/queue-name: research
spec:
  suspend: true
  parallelism: 4
  completions: 4
  completionMode: Indexed
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: main
          image: busybox:1.37
          resources: {requests: {cpu: 1}}
          command:
            - sh
            - -c
            - |
              first=$((JOB_COMPLETION_INDEX * 1000 + 1))
              last=$((first + 999))
              count=$(factor $(seq $first $last) | awk 'NF == 2' | wc -l)
              echo "$count primes from $first to $last"
              sleep 6

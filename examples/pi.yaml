# An AppWrapper as written for MCAD. Nothing inside it is created until all of it fits.
# It names no queue, so it waits for room but uses no queue's quota.
apiVersion: workload.codeflare.dev/v1beta1
kind: AppWrapper
metadata:
  name: pi
spec:
  resources:
    GenericItems:
      - completionstatus: Complete # The wrapper is done when this Job is.
        generictemplate:
          apiVersion: batch/v1
          kind: Job
          metadata:
            name: pi-series
          spec:
            template:
              spec:
                restartPolicy: Never
                containers:
                  - name: main
                    image: busybox:1.37
                    resources: {requests: {cpu: 4}}
                    command:
                      - sh
                      - -c
                      - |
                        awk 'BEGIN {
                          for (n = 1; n < 4000; n += 4) sum += 1 / n - 1 / (n + 2)
                          printf "pi is about %.2f\n", 4 * sum
                        }'
                        sleep 6

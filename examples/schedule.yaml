# A Job on a calendar. It goes through a queue, so each run takes whichever cluster has room.
apiVersion: roadstead.dev/v1alpha1
kind: Schedule
metadata:
  name: report
spec:
  schedule: "*/5 * * * *"
  timeZone: Europe/Stockholm
  queueName: teaching
  timeout: 4m
  retries: 1
  target:
    job:
      spec:
        template:
          spec:
            restartPolicy: Never
            containers:
              - name: main
                image: busybox:1.37
                resources: {requests: {cpu: 1}}
                command: [echo, all ships accounted for]

name: First steps in a shell
description: Keep a harbour's log with a file, a pipe and a script.
categories: [shell]
virtualmachines:
  - box: busybox
keepalive_duration: 10m
pauseable: true
pause_duration: 1h
vm_tasks:
  - vm_name: box
    tasks:
      - name: log
        description: The log lists four arrivals.
        command: grep -c , /tmp/harbour/arrivals.csv
        return_type: Return_Text
        expected_output_value: "4"
      - name: report
        description: The report names the commonest cargo.
        command: cat /tmp/harbour/report.txt
        return_type: Match_Regex
        expected_output_value: "2 timber"

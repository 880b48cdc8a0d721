# The care of one PostgreSQL database, whose pod has the label `app: db` and a pgBackRest with the stanza `main`.
apiVersion: roadstead.dev/v1alpha1
kind: Schedule
metadata:
  name: db-full
spec:
  schedule: "0 2 * * sun"
  timeZone: Europe/Stockholm
  retries: 2
  target:
    pgBackRest:
      podLabels: {app: db}
      stanza: main
      type: Full
      retention: {full: 4}
---
# On Sundays this is due together with the full backup, and waits for it.
apiVersion: roadstead.dev/v1alpha1
kind: Schedule
metadata:
  name: db-incremental
spec:
  schedule: "0 2 * * *"
  timeZone: Europe/Stockholm
  target:
    pgBackRest:
      podLabels: {app: db}
      stanza: main
      type: Incremental
---
apiVersion: roadstead.dev/v1alpha1
kind: Schedule
metadata:
  name: db-verify
spec:
  schedule: "0 5 * * *"
  timeZone: Europe/Stockholm
  timeout: 2h
  target:
    verifyRestore:
      stanza: main
      database: shop
      query: SELECT max(created) > now() - interval '2 days' FROM orders
      pod:
        image: registry.example.com/postgres-with-pgbackrest:17
        securityContext: {runAsUser: 999}
        env: [{name: PGBACKREST_REPO1_PATH, value: /repo}]
        volumes: [{name: repo, persistentVolumeClaim: {claimName: db-backups}}]
        volumeMounts: [{name: repo, mountPath: /repo, readOnly: true}]
---
apiVersion: roadstead.dev/v1alpha1
kind: Schedule
metadata:
  name: db-tidy
spec:
  schedule: "@daily"
  jitter: 30m
  timeout: 1h
  target:
    sql:
      host: db
      database: shop
      secretName: db-login
      script: |
        DELETE FROM sessions WHERE expires < now();
        VACUUM ANALYZE sessions;

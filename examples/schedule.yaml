# Starts a copy such as nightly-report-20270104-0230 on each weekday, unless the last one still runs.
kind: Job
name: nightly-report
schedule: 30 2 * * mon-fri
time_zone: Europe/Paris
concurrency_policy: forbid
resources: {cpu: 0.1, memory: 32Mi}
time_limit: 1h
command: echo "$PACELINE_JOB ran at $(date)"

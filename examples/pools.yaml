# Services have a reservation, batch work soaks up what they hold but do not use, and training shares the GPUs.
kind: Pool
name: /online
reservation: {cpu: 1}
---
kind: Pool
name: /offline
slack_limit: {cpu: 40, memory: 80Gi}
---
kind: Pool
name: /training
policy: soonest
gpu_model: [A100, H100]
---
kind: Job
name: backfill
pool: /offline
revocable: true
instances: 4
resources: {cpu: 0.5, memory: 32Mi}
command: echo "part $PACELINE_INSTANCE of $PACELINE_INSTANCES"

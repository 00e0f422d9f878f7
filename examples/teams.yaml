# Two teams share a cluster: research runs a pipeline, and analytics a job that needs a second try.
# The pools reserve 3 cores, which services in other pools cannot use. To free them afterwards:
#   paceline delete pool /research /analytics
kind: Pool
name: /research
reservation: {cpu: 2}
share: 2
---
kind: Pool
name: /analytics
reservation: {cpu: 1}
limit: {cpu: 2}
---
kind: Job
name: count-primes
pool: /research
instances: 6
resources: {cpu: 1, memory: 128Mi}
time_limit: 1m
command:
  - python3
  - -c
  - |
    import math, os
    low = int(os.environ["PACELINE_INSTANCE"]) * 20_000
    found = sum(n > 1 and all(n % d for d in range(2, math.isqrt(n) + 1)) for n in range(low, low + 20_000))
    print(f"{found} primes from {low} to {low + 19_999}")
---
kind: Job
name: rendezvous
pool: /research
after: [count-primes]
instances: 2
gang: true
resources: {cpu: 1, memory: 128Mi}
command: echo "rank $RANK of $WORLD_SIZE would meet its peers at $MASTER_ADDR:$MASTER_PORT"
---
kind: Job
name: flaky-report
pool: /analytics
retries: 1
resources: {cpu: 0.5, memory: 64Mi}
command: |
  echo "attempt $PACELINE_ATTEMPT"
  test "$PACELINE_ATTEMPT" -gt 1

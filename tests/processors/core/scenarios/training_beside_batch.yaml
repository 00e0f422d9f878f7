about: a schedule of overlapping training jobs cannot starve an earlier gang
# The gang gets a hold after five minutes, and a training job that has started by then ends within five more.
nodes: [{name: box, count: 2, resources: {gpu: 2}}]
pools: [{name: /default, policy: srjf}]
timeline:
  - {at: 0, submit: {name: first, type: training, resources: {gpu: 1}, simulate: {work: 300}}}
  - {at: 10, submit: {name: ring, gang: true, instances: 2, resources: {gpu: 2}, simulate: {duration: 100}}}
  - {at: 20, submit: {name: tune, type: training, schedule: "*/2 * * * *", concurrency_policy: allow, resources: {gpu: 1}, simulate: {work: 300}}}
until: 3000
expect:
  - {job: ring, state: succeeded, started: {max: 1000}}
---
about: training jobs of a lower priority that cannot be evicted do not starve a batch job either
nodes: [{name: box, resources: {gpu: 4}}]
timeline:
  - {at: 0, submit: {name: first, type: training, preemptible: false, resources: {gpu: 1}, simulate: {work: 300}}}
  - {at: 10, submit: {name: whole, priority: 5, resources: {gpu: 4}, simulate: {duration: 100}}}
  - {at: 20, submit: {name: tune, type: training, schedule: "*/2 * * * *", concurrency_policy: allow, preemptible: false, resources: {gpu: 1}, simulate: {work: 300}}}
until: 3000
expect:
  - {job: whole, state: succeeded, started: {max: 1000}}
---
about: a training job of a higher priority grows into each GPU that lower batch tasks leave
nodes: [{name: box, resources: {gpu: 4}}]
timeline:
  - {at: 0, submit: {name: short, preemptible: false, resources: {gpu: 1}, simulate: {duration: 100}}}
  - {at: 0, submit: {name: long, instances: 2, preemptible: false, resources: {gpu: 1}, simulate: {duration: 200}}}
  - {at: 1, submit: {name: model, type: training, priority: 5, min_instances: 1, max_instances: 3, resources: {gpu: 1}}}
  - {at: 2, submit: {name: queue, instances: 9, preemptible: false, resources: {gpu: 1}}}
until: 1000
expect:
  - {at: 101, running: {model: 2, queue: 0}}
  - {at: 201, running: {model: 3, queue: 1}}
---
about: a training job of a lower priority does not grow while a batch job waits
nodes: [{name: box, resources: {gpu: 4}}]
timeline:
  - {at: 0, submit: {name: resident, instances: 3, priority: 9, resources: {gpu: 1}, simulate: {duration: 100}}}
  - {at: 1, submit: {name: model, type: training, preemptible: false, min_instances: 1, max_instances: 4, resources: {gpu: 1}}}
  - {at: 2, submit: {name: sweep, priority: 5, instances: 6, resources: {gpu: 1}, simulate: {duration: 100}}}
until: 1000
expect:
  - {at: 101, running: {model: 1, sweep: 3}}
  - {at: 201, running: {model: 1, sweep: 3}}
  - {at: 301, running: {model: 4}}
---
about: a batch job of a higher priority shrinks a training job, which grows again afterwards
nodes: [{name: box, resources: {gpu: 4}}]
timeline:
  - {at: 0, submit: {name: model, type: training, min_instances: 1, max_instances: 4, resources: {gpu: 1}}}
  - {at: 100, submit: {name: urgent, priority: 5, resources: {gpu: 3}, simulate: {duration: 100}}}
until: 1000
expect:
  - {at: 140, running: {model: 1, urgent: 1}}
  - {at: 300, running: {model: 4}}
---
about: a batch job of a lower priority takes nothing from a training job, however early it came
nodes: [{name: box, resources: {gpu: 4}}]
timeline:
  - {at: 0, submit: {name: resident, priority: 9, instances: 2, resources: {gpu: 1}, simulate: {duration: 600}}}
  - {at: 1, submit: {name: humble, resources: {gpu: 4}, simulate: {duration: 100}}}
  - {at: 2, submit: {name: model, type: training, priority: 5, min_instances: 1, max_instances: 4, resources: {gpu: 1}, simulate: {work: 4000}}}
until: 3000
expect:
  - {at: 599, running: {model: 2}}
  - {at: 601, running: {model: 4, humble: 0}}
  - {job: model, state: succeeded, preempted: 0}
  - {job: humble, state: succeeded}
---
about: GPUs that a training job of a higher priority cannot use go to the batch queue
nodes: [{name: box, count: 2, resources: {gpu: 4}}]
pools: [{name: /default, policy: soonest}]
timeline:
  - {at: 0, submit: {name: sweep, instances: 200, resources: {gpu: 1}, simulate: {duration: 100}}}
  - {at: 10, submit: {name: model, type: training, priority: 5, min_instances: 1, max_instances: 8, resources: {gpu: 1}, training: {work: 100h, speedup: {1: 1, 3: 3}}}}
until: 1000
expect:
  # The curve is level past three instances.
  - {at: 950, running: {model: 3, sweep: 5}}
---
about: a training job of a higher priority grows by evicting long batch tasks, as far as it gains
nodes: [{name: box, resources: {gpu: 8}}]
timeline:
  - {at: 0, submit: {name: sweep, instances: 7, resources: {gpu: 1}}}
  - {at: 10, submit: {name: model, type: training, priority: 5, max_instances: 8, resources: {gpu: 1}, training: {work: 100h, speedup: {1: 1, 5: 5}}}}
until: 1000
expect:
  - {at: 41, running: {model: 5, sweep: 3}}
  - {job: sweep, preempted: 4}
---
about: free GPUs go by priority to training, then batch, then training, then batch
nodes: [{name: box, resources: {gpu: 10}}]
timeline:
  - {at: 0, submit: {name: resident, priority: 9, instances: 10, resources: {gpu: 1}, simulate: {duration: 100}}}
  - {at: 1, submit: {name: fourth, priority: 1, instances: 9, resources: {gpu: 1}}}
  - {at: 2, submit: {name: third, type: training, priority: 3, max_instances: 9, resources: {gpu: 1}}}
  - {at: 3, submit: {name: second, priority: 5, instances: 3, resources: {gpu: 1}}}
  - {at: 4, submit: {name: first, type: training, priority: 7, max_instances: 3, resources: {gpu: 1}}}
until: 200
expect:
  - {at: 101, running: {first: 3, second: 3, third: 4, fourth: 0}}
  - {preemptions: 0}
---
about: after an hour, a batch job evicts the long training jobs that came after it, and only those
nodes: [{name: box, resources: {gpu: 4}}]
timeline:
  - {at: 0, submit: {name: earlier, type: training, resources: {gpu: 1}, simulate: {work: 2h}}}
  - {at: 10, submit: {name: whole, resources: {gpu: 4}, simulate: {duration: 100}}}
  - {at: 20, submit: {name: later, type: training, resources: {gpu: 1}, simulate: {work: 50h}}}
expect:
  - {job: whole, started: 7200}
  - {job: earlier, preempted: 0}
  - {job: later, state: succeeded, preempted: 1}
---
about: a stream of long training jobs that cannot be evicted does not starve a batch job
nodes: [{name: box, resources: {gpu: 4}}]
timeline:
  - {at: 0, submit: {name: first, type: training, preemptible: false, resources: {gpu: 1}, simulate: {work: 5h}}}
  - {at: 10, submit: {name: whole, resources: {gpu: 4}, simulate: {duration: 100}}}
  - {at: 20, submit: {name: tune, type: training, schedule: "0 */2 * * *", concurrency_policy: allow, preemptible: false, resources: {gpu: 1}, simulate: {work: 5h}}}
until: 100000
expect:
  - {job: whole, state: succeeded, started: {max: 54000}}
---
about: training in a pool with a limit for each owner is entitled to grow while other jobs wait there
nodes: [{name: box, resources: {cpu: 4, gpu: 8}}]
pools: [{name: /ml, user_limit: {cpu: 2}}, {name: /other}]
timeline:
  - {at: 0, submit: {name: prepare, pool: /ml, instances: 3, resources: {cpu: 1}}}
  - {at: 0, submit: {name: sweep, pool: /other, instances: 7, resources: {gpu: 1}}}
  - {at: 10, submit: {name: model, pool: /ml, owner: ann, type: training, max_instances: 8, resources: {cpu: 0.25, gpu: 1}}}
until: 1000
expect:
  - {at: 999, running: {model: 4, sweep: 4}}
---
about: a training job evicts a lower batch job and a lower training job together
nodes: [{name: h, resources: {gpu: 4}}]
timeline:
  - {at: 0, submit: {name: lo, type: training, min_instances: 2, max_instances: 2, resources: {gpu: 1}}}
  - {at: 0, submit: {name: b, resources: {gpu: 2}}}
  - {at: 10, submit: {name: hi, type: training, min_instances: 4, max_instances: 4, resources: {gpu: 1}, priority: 5}}
until: 2000
expect:
  - {job: hi, started: {max: 45}}
---
about: a later training job of a lower priority cannot block a higher one
nodes: [{name: h, resources: {gpu: 4}}]
timeline:
  - {at: 0, submit: {name: b, resources: {gpu: 2}}}
  - {at: 10, submit: {name: hi, type: training, min_instances: 4, max_instances: 4, resources: {gpu: 1}, priority: 5}}
  - {at: 20, submit: {name: lo, type: training, min_instances: 1, max_instances: 2, resources: {gpu: 1}}}
until: 2000
expect:
  - {job: hi, started: {max: 45}}
---
about: a training job evicts a lower training job of its pool and a borrower together
nodes: [{name: h, resources: {gpu: 4}}]
pools: [{name: /v, reservation: {gpu: 4}}, {name: /g}]
timeline:
  - {at: 0, submit: {name: lo, type: training, min_instances: 2, max_instances: 2, resources: {gpu: 1}, pool: /v}}
  - {at: 0, submit: {name: b, pool: /g, resources: {gpu: 2}}}
  - {at: 10, submit: {name: hi, type: training, min_instances: 4, max_instances: 4, resources: {gpu: 1}, pool: /v, priority: 5}}
until: 2000
expect:
  - {job: hi, started: {max: 45}}
---
about: a lower training job gives up the cpu that a higher one needs
nodes: [{name: h, resources: {cpu: 16, gpu: 4}}]
timeline:
  - {at: 0, submit: {name: lo, type: training, min_instances: 1, max_instances: 4, resources: {cpu: 4, gpu: 1}}}
  - {at: 10, submit: {name: hi, type: training, min_instances: 1, max_instances: 1, resources: {cpu: 8, gpu: 1}, priority: 5}}
until: 2000
expect:
  - {job: hi, started: {max: 45}}
---
about: a training job that is stopped for a higher one does not take its place back
nodes: [{name: h, resources: {cpu: 16, gpu: 4}}]
timeline:
  - {at: 0, submit: {name: lo, type: training, min_instances: 1, max_instances: 1, resources: {cpu: 16, gpu: 1}}}
  - {at: 10, submit: {name: hi, type: training, min_instances: 1, max_instances: 1, resources: {cpu: 2, gpu: 1}, priority: 5}}
until: 2000
expect:
  - {job: hi, started: {max: 45}}
---
about: a training job evicts a lower one that repels it
nodes: [{name: h, resources: {gpu: 4}}]
timeline:
  - {at: 0, submit: {name: lo, type: training, min_instances: 1, max_instances: 1, resources: {gpu: 1}}}
  - {at: 10, submit: {name: hi, type: training, min_instances: 1, max_instances: 1, resources: {gpu: 1}, priority: 5, anti_affinity: [lo]}}
until: 2000
expect:
  - {job: hi, started: {max: 45}}
---
about: small training jobs do not keep a higher one from a whole node
nodes: [{name: h, count: 2, resources: {gpu: 4}}]
timeline:
  - {at: 0, submit: {name: lo, type: training, min_instances: 1, max_instances: 1, resources: {gpu: 1}, require: {node: [h-0]}}}
  - {at: 0, submit: {name: lo2, type: training, min_instances: 1, max_instances: 1, resources: {gpu: 1}, require: {node: [h-1]}}}
  - {at: 10, submit: {name: hi, type: training, min_instances: 1, max_instances: 1, resources: {gpu: 4}, priority: 5}}
until: 2000
expect:
  - {job: hi, started: {max: 45}}
---
about: training in a sibling pool does not starve a batch job under their parent's limit
nodes: [{name: h, resources: {gpu: 8}}]
pools: [{name: /p, limit: {gpu: 4}}, {name: /p/t}, {name: /p/b}]
timeline:
  - {at: 0, submit: {name: t0, type: training, min_instances: 1, max_instances: 2, resources: {gpu: 1}, pool: /p/t, simulate: {work: 600}}}
  - {at: 10, submit: {name: big, resources: {gpu: 4}, simulate: {duration: 100}, pool: /p/b}}
  - {at: 200, submit: {name: t1, type: training, min_instances: 1, max_instances: 2, resources: {gpu: 1}, pool: /p/t, simulate: {work: 600}}}
  - {at: 400, submit: {name: t2, type: training, min_instances: 1, max_instances: 2, resources: {gpu: 1}, pool: /p/t, simulate: {work: 600}}}
  - {at: 600, submit: {name: t3, type: training, min_instances: 1, max_instances: 2, resources: {gpu: 1}, pool: /p/t, simulate: {work: 600}}}
  - {at: 800, submit: {name: t4, type: training, min_instances: 1, max_instances: 2, resources: {gpu: 1}, pool: /p/t, simulate: {work: 600}}}
  - {at: 1000, submit: {name: t5, type: training, min_instances: 1, max_instances: 2, resources: {gpu: 1}, pool: /p/t, simulate: {work: 600}}}
  - {at: 1200, submit: {name: t6, type: training, min_instances: 1, max_instances: 2, resources: {gpu: 1}, pool: /p/t, simulate: {work: 600}}}
  - {at: 1400, submit: {name: t7, type: training, min_instances: 1, max_instances: 2, resources: {gpu: 1}, pool: /p/t, simulate: {work: 600}}}
until: 4000
expect:
  - {job: big, started: {max: 1100}}
---
about: an earlier batch job gets the next place under max_running_jobs
nodes: [{name: h, resources: {gpu: 8}}]
pools: [{name: /default, max_running_jobs: 1}]
timeline:
  - {at: 0, submit: {name: t0, type: training, min_instances: 1, max_instances: 2, resources: {gpu: 1}, simulate: {work: 600}}}
  - {at: 10, submit: {name: big, resources: {gpu: 4}, simulate: {duration: 100}}}
  - {at: 200, submit: {name: t1, type: training, min_instances: 1, max_instances: 2, resources: {gpu: 1}, simulate: {work: 600}}}
  - {at: 400, submit: {name: t2, type: training, min_instances: 1, max_instances: 2, resources: {gpu: 1}, simulate: {work: 600}}}
  - {at: 600, submit: {name: t3, type: training, min_instances: 1, max_instances: 2, resources: {gpu: 1}, simulate: {work: 600}}}
  - {at: 800, submit: {name: t4, type: training, min_instances: 1, max_instances: 2, resources: {gpu: 1}, simulate: {work: 600}}}
  - {at: 1000, submit: {name: t5, type: training, min_instances: 1, max_instances: 2, resources: {gpu: 1}, simulate: {work: 600}}}
until: 4000
expect:
  - {job: big, started: {max: 1100}}
---
about: a batch job behind a waiting training job is not passed by later ones
nodes: [{name: h, resources: {gpu: 4}}]
pools: [{name: /default, policy: srjf}]
timeline:
  - {at: 0, submit: {name: t0, type: training, min_instances: 1, max_instances: 2, resources: {gpu: 1}, simulate: {work: 600}}}
  - {at: 5, submit: {name: wide, type: training, min_instances: 4, max_instances: 4, resources: {gpu: 1}, simulate: {work: 400}}}
  - {at: 10, submit: {name: big, resources: {gpu: 4}, simulate: {duration: 100}}}
  - {at: 200, submit: {name: t1, type: training, min_instances: 1, max_instances: 2, resources: {gpu: 1}, simulate: {work: 600}}}
  - {at: 400, submit: {name: t2, type: training, min_instances: 1, max_instances: 2, resources: {gpu: 1}, simulate: {work: 600}}}
  - {at: 600, submit: {name: t3, type: training, min_instances: 1, max_instances: 2, resources: {gpu: 1}, simulate: {work: 600}}}
  - {at: 800, submit: {name: t4, type: training, min_instances: 1, max_instances: 2, resources: {gpu: 1}, simulate: {work: 600}}}
  - {at: 1000, submit: {name: t5, type: training, min_instances: 1, max_instances: 2, resources: {gpu: 1}, simulate: {work: 600}}}
  - {at: 1200, submit: {name: t6, type: training, min_instances: 1, max_instances: 2, resources: {gpu: 1}, simulate: {work: 600}}}
  - {at: 1400, submit: {name: t7, type: training, min_instances: 1, max_instances: 2, resources: {gpu: 1}, simulate: {work: 600}}}
until: 4000
expect:
  - {job: big, started: {max: 1500}}
---
about: a training job evicts a lower task that repels its growth
nodes: [{name: h, count: 2, resources: {cpu: 8, gpu: 4}}]
timeline:
  - {at: 0, submit: {name: b, resources: {cpu: 1}, require: {node: [h-1]}}}
  - {at: 10, submit: {name: hi, type: training, min_instances: 1, max_instances: 8, resources: {gpu: 1}, priority: 4, anti_affinity: [b]}}
until: 2000
expect:
  - {at: 900, running: {hi: 8}}

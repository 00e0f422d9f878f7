about: a backfill reservation does not keep another pool from its reservation
nodes: [{name: h, resources: {cpu: 8}}]
pools: [{name: /a}, {name: /b, reservation: {cpu: 2}}]
timeline:
  - {at: 0, submit: {name: first, pool: /a, instances: 4, time_limit: 100, preemptible: false, resources: {cpu: 1}, simulate: {duration: 100}}}
  - {at: 1, submit: {name: large, pool: /a, resources: {cpu: 8}, simulate: {duration: 10}}}
  - {at: 10, submit: {name: owner, pool: /b, resources: {cpu: 2}, simulate: {duration: 500}}}
expect:
  - {job: owner, started: 10}
---
about: a backfill reservation does not keep a pool from its parent's reservation
nodes: [{name: h, resources: {cpu: 8}}]
pools: [{name: /a}, {name: /b, reservation: {cpu: 2}}, {name: /b/x}]
timeline:
  - {at: 0, submit: {name: first, pool: /a, instances: 4, time_limit: 100, resources: {cpu: 1}, simulate: {duration: 100}}}
  - {at: 1, submit: {name: large, pool: /a, resources: {cpu: 8}, simulate: {duration: 10}}}
  - {at: 10, submit: {name: owner, pool: /b/x, resources: {cpu: 2}, simulate: {duration: 500}}}
expect:
  - {job: owner, started: 10}
---
about: a pool at its entitlement gets no backfill reservation while another waits
nodes: [{name: h, resources: {cpu: 8}}]
pools: [{name: /a}, {name: /b}]
timeline:
  - {at: 0, submit: {name: first, pool: /a, instances: 4, time_limit: 100, resources: {cpu: 1}, simulate: {duration: 100}}}
  - {at: 1, submit: {name: large, pool: /a, resources: {cpu: 6}, simulate: {duration: 10}}}
  - {at: 10, submit: {name: other, pool: /b, instances: 4, resources: {cpu: 1}, simulate: {duration: 500}}}
expect:
  - {at: 10, running: {other: 4}}
---
about: a backfill reservation leaves a node that begins to drain
nodes: [{name: h, count: 2, resources: {cpu: 4}}]
timeline:
  - {at: 0, submit: {name: one, time_limit: 100, require: {node: h-0}, resources: {cpu: 3}, simulate: {duration: 100}}}
  - {at: 0, submit: {name: two, time_limit: 200, require: {node: h-1}, resources: {cpu: 3}, simulate: {duration: 200}}}
  - {at: 1, submit: {name: large, resources: {cpu: 4}, simulate: {duration: 10}}}
  - {at: 10, drain_node: h-0}
  - {at: 20, submit: {name: long, resources: {cpu: 1}, simulate: {duration: 1000}}}
expect:
  - {job: large, started: 200}
  - {job: long, started: 210}
---
about: a backfill reservation leaves a node that is lost
nodes: [{name: h, count: 2, resources: {cpu: 4}}]
timeline:
  - {at: 0, submit: {name: one, time_limit: 100, require: {node: h-0}, resources: {cpu: 3}, simulate: {duration: 100}}}
  - {at: 0, submit: {name: two, time_limit: 200, require: {node: h-1}, resources: {cpu: 3}, simulate: {duration: 200}}}
  - {at: 1, submit: {name: large, resources: {cpu: 4}, simulate: {duration: 10}}}
  - {at: 10, fail_node: h-0}
  - {at: 10, submit: {name: long, resources: {cpu: 1}, simulate: {duration: 1000}}}
expect:
  - {job: large, started: 200}
  - {job: long, started: 210}
---
about: a backfill reservation passes to a later job of higher priority
nodes: [{name: h, resources: {cpu: 4}}]
timeline:
  - {at: 0, submit: {name: seed, time_limit: 100, preemptible: false, resources: {cpu: 2}, simulate: {duration: 100}}}
  - {at: 1, submit: {name: low, resources: {cpu: 4}, simulate: {duration: 10}}}
  - {at: 2, submit: {name: high, priority: 1, resources: {cpu: 3}, simulate: {duration: 50}}}
  - {at: 3, submit: {name: long, resources: {cpu: 1}, simulate: {duration: 500}}}
expect:
  - {job: high, started: 100}
  - {job: long, started: {max: 160}}
---
about: cancelling a top job frees its room at once
nodes: [{name: h, resources: {cpu: 4}}]
timeline:
  - {at: 0, submit: {name: seed, time_limit: 100, resources: {cpu: 2}, simulate: {duration: 100}}}
  - {at: 1, submit: {name: large, resources: {cpu: 4}, simulate: {duration: 10}}}
  - {at: 2, submit: {name: long, resources: {cpu: 1}, simulate: {duration: 500}}}
  - {at: 20, cancel: large}
expect:
  - {job: long, started: 20}
---
about: a top job that expires frees its room at once
nodes: [{name: h, resources: {cpu: 4}}]
timeline:
  - {at: 0, submit: {name: seed, time_limit: 100, resources: {cpu: 2}, simulate: {duration: 100}}}
  - {at: 1, submit: {name: large, queue_timeout: 20, resources: {cpu: 4}, simulate: {duration: 10}}}
  - {at: 2, submit: {name: long, resources: {cpu: 1}, simulate: {duration: 500}}}
expect:
  - {job: long, started: 21}
  - {job: large, state: expired, finished: 21}
---
about: a job that only a service blocks gets no backfill reservation
nodes: [{name: h, resources: {cpu: 4}}]
timeline:
  - {at: 0, submit: {name: web, type: service, resources: {cpu: 2}}}
  - {at: 1, submit: {name: large, resources: {cpu: 4}, simulate: {duration: 10}}}
  - {at: 400, submit: {name: long, resources: {cpu: 1}, simulate: {duration: 500}}}
until: 1000
expect:
  - {job: long, started: 400}
---
about: the backfill reservation goes to the first blocked job that batch work alone blocks
nodes: [{name: h, resources: {cpu: 8}}]
timeline:
  - {at: 0, submit: {name: web, type: service, resources: {cpu: 2}}}
  - {at: 0, submit: {name: seed, time_limit: 100, resources: {cpu: 3}, simulate: {duration: 100}}}
  - {at: 1, submit: {name: never, resources: {cpu: 7}, simulate: {duration: 10}}}
  - {at: 2, submit: {name: large, resources: {cpu: 6}, simulate: {duration: 10}}}
  - {at: 3, submit: {name: long, resources: {cpu: 1}, simulate: {duration: 500}}}
until: 1000
expect:
  - {job: large, started: 100}
  - {job: long, started: 110}
---
about: backfill goes shortest first, among unlike shapes too
nodes: [{name: h, resources: {cpu: 4}}]
timeline:
  - {at: 0, submit: {name: seed, time_limit: 100, resources: {cpu: 2}, simulate: {duration: 100}}}
  - {at: 1, submit: {name: large, resources: {cpu: 4}, simulate: {duration: 10}}}
  - {at: 5, submit: {name: slow, time_limit: 80, resources: {cpu: 2}, simulate: {duration: 80}}}
  - {at: 5, submit: {name: quick, time_limit: 20, resources: {cpu: 1.5}, simulate: {duration: 20}}}
expect:
  - {job: quick, started: 5}
  - {job: large, started: 100}
  - {job: slow, started: 110}
---
about: a gang may backfill
nodes: [{name: h, count: 2, resources: {cpu: 4}}]
timeline:
  - {at: 0, submit: {name: seed, instances: 2, time_limit: 100, resources: {cpu: 3}, simulate: {duration: 100}}}
  - {at: 1, submit: {name: large, instances: 2, gang: true, resources: {cpu: 4}, simulate: {duration: 10}}}
  - {at: 5, submit: {name: short, instances: 2, time_limit: 50, gang: true, resources: {cpu: 1}, simulate: {duration: 50}}}
  - {at: 6, submit: {name: long, instances: 2, time_limit: 90, gang: true, resources: {cpu: 1}, simulate: {duration: 90}}}
expect:
  - {job: short, started: 5}
  - {job: large, started: 100}
  - {job: long, started: 110}
---
about: a backfill reservation keeps GPUs, and leaves the cores that it does not need
nodes: [{name: h, resources: {cpu: 16, gpu: 4}}]
timeline:
  - {at: 0, submit: {name: seed, time_limit: 100, resources: {cpu: 1, gpu: 2}, simulate: {duration: 100}}}
  - {at: 1, submit: {name: large, resources: {cpu: 4, gpu: 4}, simulate: {duration: 10}}}
  - {at: 2, submit: {name: part, resources: {gpu: 0.5}, simulate: {duration: 500}}}
  - {at: 2, submit: {name: cores, instances: 20, resources: {cpu: 1}, simulate: {duration: 500}}}
expect:
  - {job: large, started: 100}
  - {job: part, started: 110}
  - {at: 2, running: {cores: 12}}
---
about: a backfill reservation for a fraction keeps its room on one device
nodes: [{name: h, resources: {gpu: 2}}]
timeline:
  - {at: 0, submit: {name: a, time_limit: 100, resources: {gpu: 0.6}, simulate: {duration: 100}}}
  - {at: 0, submit: {name: b, time_limit: 200, resources: {gpu: 0.6}, simulate: {duration: 200}}}
  - {at: 1, submit: {name: large, resources: {gpu: 0.8}, simulate: {duration: 10}}}
  - {at: 2, submit: {name: small, instances: 2, resources: {gpu: 0.4}, simulate: {duration: 500}}}
expect:
  - {job: large, started: 100}
  - {at: 2, running: {small: 1}}
---
about: a backfill reservation on a named resource is kept
nodes: [{name: h, resources: {cpu: 8, licenses: 4}}]
timeline:
  - {at: 0, submit: {name: seed, time_limit: 100, resources: {licenses: 2}, simulate: {duration: 100}}}
  - {at: 1, submit: {name: large, resources: {licenses: 4}, simulate: {duration: 10}}}
  - {at: 2, submit: {name: long, resources: {licenses: 1}, simulate: {duration: 500}}}
expect:
  - {job: large, started: 100}
---
about: a backfill reservation keeps to the rack that its gang needs
nodes:
  - {name: a, count: 2, resources: {cpu: 2}, labels: {rack: a}}
  - {name: b, count: 2, resources: {cpu: 2}, labels: {rack: b}}
timeline:
  - {at: 0, submit: {name: sa, time_limit: 100, require: {rack: a}, resources: {cpu: 2}, simulate: {duration: 100}}}
  - {at: 0, submit: {name: sb, time_limit: 300, require: {rack: b}, resources: {cpu: 2}, simulate: {duration: 300}}}
  - {at: 1, submit: {name: gang, instances: 2, gang: true, within: rack, resources: {cpu: 2}, simulate: {duration: 10}}}
  - {at: 2, submit: {name: long, instances: 2, resources: {cpu: 2}, simulate: {duration: 500}}}
expect:
  - {job: gang, started: 100}
  - {at: 2, running: {long: 1}}
---
about: a top job starts early when a node joins
nodes: [{name: h, resources: {cpu: 4}}]
timeline:
  - {at: 0, submit: {name: seed, time_limit: 100, resources: {cpu: 2}, simulate: {duration: 100}}}
  - {at: 1, submit: {name: large, resources: {cpu: 4}, simulate: {duration: 500}}}
  - {at: 2, submit: {name: long, resources: {cpu: 1}, simulate: {duration: 500}}}
  - {at: 20, add_node: {name: new, resources: {cpu: 4}}}
expect:
  - {job: large, started: 20}
  - {job: long, started: 20}
---
about: a service gets a backfill reservation too
nodes: [{name: h, resources: {cpu: 4}}]
timeline:
  - {at: 0, submit: {name: seed, time_limit: 100, resources: {cpu: 2}, simulate: {duration: 100}}}
  - {at: 1, submit: {name: web, type: service, resources: {cpu: 4}}}
  - {at: 2, submit: {name: long, resources: {cpu: 1}, simulate: {duration: 500}}}
until: 300
expect:
  - {job: web, started: 100}
---
about: a preemption takes the second node when the first holds nothing evictable
nodes: [{name: h, count: 2, resources: {cpu: 4}}]
pools: [{name: /a, reservation: {cpu: 4}}]
timeline:
  - {at: 0, submit: {name: web, type: service, require: {node: h-0}, resources: {cpu: 3}}}
  - {at: 0, submit: {name: guest, instances: 5, resources: {cpu: 1}}}
  - {at: 10, submit: {name: owner, pool: /a, resources: {cpu: 4}}}
until: 100
expect:
  - {job: owner, started: 40, nodes: [h-1]}
  - {preemptions: 4}
---
about: a preemption fails if it does not hold for each resource that is lacking
nodes: [{name: h, resources: {cpu: 8, memory: 8Gi}}]
pools: [{name: /a, reservation: {cpu: 4}}]
timeline:
  - {at: 0, submit: {name: guest, instances: 8, resources: {cpu: 1, memory: 1Gi}}}
  - {at: 10, submit: {name: owner, pool: /a, resources: {cpu: 2, memory: 6Gi}}}
until: 100
expect:
  - {preemptions: 0}
---
about: a top job claims its room once it has waited
nodes: [{name: h, resources: {cpu: 4}}]
timeline:
  - {at: 0, submit: {name: seed, instances: 2, time_limit: 1000, resources: {cpu: 1}, simulate: {duration: 1000}}}
  - {at: 1, submit: {name: high, priority: 1, resources: {cpu: 4}, simulate: {duration: 10}}}
  - {at: 2, submit: {name: short, time_limit: 100, resources: {cpu: 2}, simulate: {duration: 100}}}
expect:
  - {job: high, started: 31}
---
about: backfilling never makes a backfill reservation later when its tasks end early
nodes: [{name: h, count: 2, resources: {cpu: 4}}]
timeline:
  - {at: 0, submit: {name: a, time_limit: 100, require: {node: h-0}, resources: {cpu: 3}, simulate: {duration: 20}}}
  - {at: 0, submit: {name: b, time_limit: 200, require: {node: h-1}, resources: {cpu: 3}, simulate: {duration: 200}}}
  - {at: 1, submit: {name: large, resources: {cpu: 4}, simulate: {duration: 10}}}
  - {at: 2, submit: {name: s, instances: 20, time_limit: 90, resources: {cpu: 1}, simulate: {duration: 90}}}
expect:
  - {job: large, started: {max: 100}}
---
about: two pools each get a backfill reservation on their own node
nodes: [{name: h, count: 2, resources: {cpu: 4}}]
pools: [{name: /a}, {name: /b}, {name: /c}]
timeline:
  - {at: 0, submit: {name: s, pool: /c, instances: 2, time_limit: 100, preemptible: false, resources: {cpu: 3}, simulate: {duration: 100}}}
  - {at: 1, submit: {name: a, pool: /a, resources: {cpu: 4}, simulate: {duration: 10}}}
  - {at: 1, submit: {name: b, pool: /b, resources: {cpu: 4}, simulate: {duration: 10}}}
  - {at: 2, submit: {name: more, pool: /c, instances: 9, resources: {cpu: 1}, simulate: {duration: 500}}}
expect:
  - {job: a, started: {max: 110}}
  - {job: b, started: {max: 110}}
---
about: a job of many large instances is not starved after its first starts
nodes: [{name: h, count: 2, resources: {cpu: 4}}]
timeline:
  - {at: 0, submit: {name: s, instances: 2, time_limit: 100, resources: {cpu: 3}, simulate: {duration: 100}}}
  - {at: 1, submit: {name: large, instances: 2, resources: {cpu: 4}, simulate: {duration: 500}}}
  - {at: 2, submit: {name: long, instances: 9, resources: {cpu: 1}, simulate: {duration: 5000}}}
expect:
  - {at: 100, running: {large: {min: 1}}}
  - {job: large, finished: {max: 1100}}
---
about: a gang behind a backfill reservation under a limit may take what is left over
nodes: [{name: h, resources: {cpu: 100}}]
pools: [{name: /a, limit: {cpu: 6}}]
timeline:
  - {at: 0, submit: {name: seed, pool: /a, time_limit: 100, resources: {cpu: 2}, simulate: {duration: 100}}}
  - {at: 1, submit: {name: large, pool: /a, resources: {cpu: 5}, simulate: {duration: 10}}}
  - {at: 2, submit: {name: long, pool: /a, instances: 3, resources: {cpu: 1}, simulate: {duration: 500}}}
expect:
  - {at: 2, running: {long: 1}}
  - {job: large, started: 100}

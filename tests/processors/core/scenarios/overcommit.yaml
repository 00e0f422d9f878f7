about: revocable work may use reserved room, and does not delay the top job
nodes: [{name: h, resources: {cpu: 4, gpu: 4}}]
timeline:
  - {at: 0, submit: {name: seed, time_limit: 100, resources: {cpu: 2, gpu: 2}, simulate: {duration: 100}}}
  - {at: 1, submit: {name: large, resources: {cpu: 4, gpu: 4}, simulate: {duration: 10}}}
  - {at: 2, submit: {name: spare, revocable: true, resources: {cpu: 1}, simulate: {duration: 500}}}
  - {at: 2, submit: {name: card, revocable: true, resources: {gpu: 1}, simulate: {duration: 500}}}
expect:
  - {job: large, started: 100}
  - {job: spare, started: 2}
---
about: revocable work takes slack less the margin
nodes: [{name: h, resources: {cpu: 10}}]
timeline:
  - {at: 0, submit: {name: web, type: service, resources: {cpu: 10}, simulate: {usage: {cpu: 4}}}}
  - {at: 1, submit: {name: spare, instances: 9, revocable: true, resources: {cpu: 1}}}
  - {at: 100, usage: {job: web, resources: {cpu: 9.5}}}
until: 200
expect:
  - {at: 1, running: {spare: 5}}
  - {at: 100, running: {spare: 0}}
---
about: revocable work is charged to no entitlement
nodes: [{name: h, resources: {cpu: 8}}]
pools: [{name: /a}, {name: /b}]
timeline:
  - {at: 0, submit: {name: spare, pool: /a, instances: 8, revocable: true, resources: {cpu: 1}}}
  - {at: 10, submit: {name: a, pool: /a, instances: 8, resources: {cpu: 1}}}
  - {at: 10, submit: {name: b, pool: /b, instances: 8, resources: {cpu: 1}}}
until: 100
expect:
  - {at: 10, running: {a: 4, b: 4, spare: 0}}
---
about: a revocable gang is evicted whole
nodes: [{name: h, count: 2, resources: {cpu: 2}}]
timeline:
  - {at: 0, submit: {name: spare, instances: 4, revocable: true, gang: true, resources: {cpu: 1}}}
  - {at: 10, submit: {name: firm, resources: {cpu: 1}, simulate: {duration: 10}}}
until: 100
expect:
  - {at: 10, running: {spare: 0, firm: 1}}
  - {at: 20, running: {spare: 4}}
---
about: a revocable fraction of a GPU gives way to a daemon
nodes: [{name: h, resources: {gpu: 1}}]
timeline:
  - {at: 0, submit: {name: spare, instances: 2, revocable: true, resources: {gpu: 0.5}}}
  - {at: 10, submit: {name: probe, type: daemon, resources: {gpu: 0.5}}}
until: 100
expect:
  - {at: 10, running: {spare: 1, probe: 1}}
---
about: a drained service moves into room that revocable work has
nodes: [{name: a, resources: {cpu: 1, gpu: 1}}, {name: b, resources: {cpu: 1, gpu: 1}}]
timeline:
  - {at: 0, submit: {name: web, type: service, resources: {cpu: 1, gpu: 1}}}
  - {at: 1, submit: {name: spare, revocable: true, require: {node: b}, resources: {cpu: 1, gpu: 1}}}
  - {at: 10, drain_node: a}
until: 100
expect:
  - {job: web, at: 10, nodes: [b]}
---
about: revocable work leaves the GPU of a restarting stateful instance
nodes: [{name: h, resources: {gpu: 1}}]
timeline:
  - {at: 0, submit: {name: db, type: stateful, resources: {gpu: 1}, simulate: {duration: 10, fail_attempts: 1}}}
  - {at: 1, submit: {name: spare, revocable: true, resources: {gpu: 1}}}
until: 15
expect:
  - {at: 11, running: {db: 1}}
---
about: tight keeps revocable work without GPUs off GPU nodes
nodes: [{name: a, resources: {cpu: 4}}, {name: b, resources: {cpu: 64, gpu: 2}}]
timeline:
  - {at: 0, submit: {name: spare, instances: 2, revocable: true, resources: {cpu: 1}}}
until: 40
expect:
  - {job: spare, nodes: [a]}
---
about: revocable work starts after its dependency, and retries
nodes: [{name: h, resources: {cpu: 2}}]
timeline:
  - {at: 0, submit: {name: prep, resources: {cpu: 1}, simulate: {duration: 10}}}
  - {at: 0, submit: {name: spare, revocable: true, after: [prep], retries: 1, resources: {cpu: 1}, simulate: {duration: 10, fail_attempts: 1}}}
expect:
  - {job: spare, finished: 31}
---
about: revocable work gives an unlent reservation back at once
nodes: [{name: h, resources: {cpu: 4}}]
pools: [{name: /a, reservation: {cpu: 2}, lend: false}]
timeline:
  - {at: 0, submit: {name: spare, instances: 4, revocable: true, resources: {cpu: 1}}}
  - {at: 10, submit: {name: owner, pool: /a, instances: 2, resources: {cpu: 1}}}
until: 100
expect:
  - {at: 10, running: {owner: 2, spare: 2}}
---
about: ordinary work prefers a free node to evicting revocable work
nodes: [{name: h, count: 2, resources: {cpu: 4, gpu: 1}}]
timeline:
  - {at: 0, submit: {name: spare, revocable: true, resources: {cpu: 4, gpu: 1}}}
  - {at: 10, submit: {name: firm, resources: {cpu: 4, gpu: 1}}}
until: 100
expect:
  - {preemptions: 0}
---
about: a revocable service returns after the owner calms down
nodes: [{name: h, resources: {cpu: 10}}]
timeline:
  - {at: 0, submit: {name: web, type: service, resources: {cpu: 10}, simulate: {usage: {cpu: 1}}}}
  - {at: 1, submit: {name: spare, type: service, instances: 3, revocable: true, resources: {cpu: 2}}}
  - {at: 10, usage: {job: web, resources: {cpu: 10}}}
  - {at: 20, usage: {job: web, resources: {cpu: 1}}}
until: 100
expect:
  - {at: 10, running: {spare: 0}}
  - {at: 20, running: {spare: 3}}

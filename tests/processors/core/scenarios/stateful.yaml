about: a stateful instance scaled away and back returns to its node
nodes: [{name: h, count: 2, resources: {cpu: 2}}]
timeline:
  - {at: 0, submit: {name: db, type: stateful, instances: 2, resources: {cpu: 1}}}
  - {at: 10, scale: {job: db, instances: 1}}
  - {at: 11, submit: {name: firm, preemptible: false, resources: {cpu: 2}, simulate: {duration: 50}}}
  - {at: 20, scale: {job: db, instances: 2}}
until: 100
expect:
  - {at: 20, running: {db: 1}}
  - {job: db, at: 61, nodes: [h-0, h-1]}
---
about: a stateful instance's quota is kept while it restarts
nodes: [{name: h, resources: {cpu: 8}}]
pools: [{name: /a, limit: {cpu: 2}}]
timeline:
  - {at: 0, submit: {name: db, pool: /a, type: stateful, resources: {cpu: 2}, simulate: {duration: 10, fail_attempts: 1}}}
  - {at: 1, submit: {name: bulk, pool: /a, resources: {cpu: 2}}}
until: 15
expect:
  - {at: 11, running: {db: 1}}
  - {job: bulk, runs: 0}
---
about: a stateful instance's GPU is kept while it restarts
nodes: [{name: h, resources: {gpu: 2}}]
timeline:
  - {at: 0, submit: {name: db, type: stateful, resources: {gpu: 1}, simulate: {duration: 10, fail_attempts: 1}}}
  - {at: 1, submit: {name: bulk, instances: 9, resources: {gpu: 0.5}, simulate: {duration: 500}}}
until: 15
expect:
  - {at: 11, running: {db: 1, bulk: 2}}
---
about: a stateful instance's fraction is kept on one device while it restarts
nodes: [{name: h, resources: {gpu: 2}}]
timeline:
  - {at: 0, submit: {name: db, type: stateful, resources: {gpu: 0.6}, simulate: {duration: 10, fail_attempts: 1}}}
  - {at: 1, submit: {name: bulk, instances: 9, resources: {gpu: 0.5}, simulate: {duration: 500}}}
until: 15
expect:
  - {at: 11, running: {db: 1}}
---
about: an evicted stateful instance does not take its room back from the preemptor
nodes: [{name: h, resources: {cpu: 2}}]
timeline:
  - {at: 0, submit: {name: db, type: stateful, preemptible: true, resources: {cpu: 2}}}
  - {at: 10, submit: {name: high, priority: 1, resources: {cpu: 2}, simulate: {duration: 50}}}
until: 100
expect:
  - {job: high, started: 40, runs: 1}
  - {at: 90, running: {db: 1}}
---
about: a stateful instance that is scaled back claims its reservation on its node
nodes: [{name: h, resources: {cpu: 2}}]
pools: [{name: /a, reservation: {cpu: 2}}]
timeline:
  - {at: 0, submit: {name: db, pool: /a, type: stateful, instances: 2, resources: {cpu: 1}}}
  - {at: 10, scale: {job: db, instances: 1}}
  - {at: 11, submit: {name: guest, instances: 2, resources: {cpu: 1}}}
  - {at: 20, scale: {job: db, instances: 2}}
until: 100
expect:
  - {at: 50, running: {db: 2}}
---
about: a stateful update that needs more room claims it by priority
nodes: [{name: h, resources: {cpu: 4}}]
timeline:
  - {at: 0, submit: {name: db, type: stateful, priority: 5, resources: {cpu: 2}}}
  - {at: 1, submit: {name: low, instances: 2, resources: {cpu: 1}}}
  - {at: 20, submit: {name: db, type: stateful, priority: 5, resources: {cpu: 3}}}
until: 100
expect:
  - {job: db, at: 50, versions: [2]}
---
about: stateful instances claim no further than their reservation
nodes: [{name: h, resources: {cpu: 4}}]
pools: [{name: /a, reservation: {cpu: 3}, share: 0}]
timeline:
  - {at: 0, submit: {name: db, pool: /a, type: stateful, instances: 4, resources: {cpu: 1}}}
  - {at: 10, scale: {job: db, instances: 1}}
  - {at: 11, submit: {name: guest, instances: 3, resources: {cpu: 1}}}
  - {at: 20, scale: {job: db, instances: 4}}
until: 100
expect:
  - {at: 49, running: {db: 1}}
  - {at: 50, running: {db: 3}}
  - {at: 99, running: {db: 3}}
  - {preemptions: 2}
---
about: a stateful job keeps to the rack of an instance that waits for its node
nodes: [{name: a, resources: {cpu: 1}, labels: {rack: r1}}]
timeline:
  - {at: 0, submit: {name: db, type: stateful, within: rack, resources: {cpu: 1}}}
  - {at: 5, add_node: {name: b, resources: {cpu: 1}, labels: {rack: r2}}}
  - {at: 10, fail_node: a}
  - {at: 20, scale: {job: db, instances: 2}}
  - {at: 30, recover_node: a}
until: 100
expect:
  - {job: db, nodes: [a]}
---
about: a stateful job keeps to max_per while an instance waits for its node
nodes: [{name: a, resources: {cpu: 1}, labels: {rack: r1}}]
timeline:
  - {at: 0, submit: {name: db, type: stateful, max_per: {rack: 1}, resources: {cpu: 1}}}
  - {at: 5, add_node: {name: b, resources: {cpu: 1}, labels: {rack: r1}}}
  - {at: 10, fail_node: a}
  - {at: 20, scale: {job: db, instances: 2}}
  - {at: 30, recover_node: a}
until: 100
expect:
  - {job: db, nodes: [a]}

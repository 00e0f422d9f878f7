about: each retry goes to a node on which the instance has not failed
settings: {placement: best-fit}
nodes: [{name: snug, resources: {cpu: 1}}, {name: host, count: 3, resources: {cpu: 8}}]
timeline:
  - {at: 0, submit: {name: convert, retries: 3, resources: {cpu: 1}, simulate: {duration: 5, fail_attempts: 3}}}
expect:
  - {job: convert, state: succeeded, runs: 4, node_count: 4}
---
about: a retry returns to the node that failed it when no other has room
nodes: [{name: host, count: 2, resources: {cpu: 2}}]
timeline:
  - {at: 0, submit: {name: resident, resources: {cpu: 2}}}
  - {at: 1, submit: {name: convert, priority: 5, retries: 2, resources: {cpu: 2}, simulate: {duration: 5, fail_attempts: 2}}}
until: 1000
expect:
  # Three runs of 5 s, and backoffs of 1 s and 2 s. A preference is no reason to wait or to evict.
  - {job: convert, state: succeeded, node_count: 1, finished: {max: 25}}
  - {preemptions: 0}
---
about: a failed gang starts again on other nodes
nodes: [{name: host, count: 4, resources: {cpu: 4}}]
timeline:
  - {at: 0, submit: {name: ring, gang: true, instances: 2, retries: 3, resources: {cpu: 4}, simulate: {duration: 10, fail_attempts: 1}}}
expect:
  - {job: ring, state: succeeded, node_count: 4}
---
about: a node is set aside for a while when many users' runs fail on it and then succeed elsewhere
# Best-fit sends every first run to the smallest node, and would send the later jobs there too.
settings: {placement: best-fit}
nodes: [{name: flaky, resources: {cpu: 16}}, {name: host, count: 9, resources: {cpu: 64}}]
timeline:
  - {at: 0, submit: &task {name: ada, owner: ada, instances: 2, retries: 1, resources: {cpu: 1}, simulate: {duration: 20, fail_attempts: 1}}}
  - {at: 0, submit: {<<: *task, name: bo, owner: bo, simulate: {duration: 22, fail_attempts: 1}}}
  - {at: 0, submit: {<<: *task, name: cy, owner: cy, simulate: {duration: 24, fail_attempts: 1}}}
  - {at: 0, submit: {<<: *task, name: di, owner: di, simulate: {duration: 26, fail_attempts: 1}}}
  - {at: 0, submit: {<<: *task, name: ed, owner: ed, simulate: {duration: 28, fail_attempts: 1}}}
  - {at: 0, submit: {<<: *task, name: flo, owner: flo, simulate: {duration: 30, fail_attempts: 1}}}
  - {at: 0, submit: {<<: *task, name: gus, owner: gus, simulate: {duration: 32, fail_attempts: 1}}}
  - {at: 0, submit: {<<: *task, name: hal, owner: hal, simulate: {duration: 34, fail_attempts: 1}}}
  - {at: 90, submit: {name: soon, resources: {cpu: 1}, simulate: {duration: 10}}}
  - {at: 1d, submit: {name: next-day, resources: {cpu: 1}, simulate: {duration: 10}}}
expect:
  - {job: hal, node: flaky, failed: 2, succeeded: 0}
  - {job: soon, started: 90}
  - {job: soon, node: flaky, runs: 0}
  - {job: next-day, nodes: [flaky]}
---
about: one user's jobs that always fail get no node set aside
settings: {placement: best-fit}
nodes: [{name: snug, resources: {cpu: 16}}, {name: host, count: 9, resources: {cpu: 64}}]
timeline:
  - {at: 0, submit: &broken {name: broken-1, owner: ada, instances: 16, retries: 2, resources: {cpu: 1}, simulate: {duration: 5, fail_attempts: 9}}}
  - {at: 30, submit: {<<: *broken, name: broken-2}}
  - {at: 60, submit: {<<: *broken, name: broken-3}}
  - {at: 90, submit: {name: soon, owner: bo, resources: {cpu: 1}, simulate: {duration: 5}}}
  - {at: 100, submit: {name: everywhere, owner: bo, instances: 10, max_per: {node: 1}, resources: {cpu: 1}}}
until: 110
expect:
  - {job: soon, nodes: [snug]}
  - {at: 100, running: {everywhere: 10}}
---
about: one user's jobs that fail once and then succeed elsewhere get no node set aside
# A user can write such a job at will.
settings: {placement: best-fit}
nodes: [{name: snug, resources: {cpu: 16}}, {name: host, count: 9, resources: {cpu: 64}}]
timeline:
  - {at: 0, submit: &fickle {name: fickle-1, owner: ada, instances: 16, retries: 1, resources: {cpu: 1}, simulate: {duration: 5, fail_attempts: 1}}}
  - {at: 30, submit: {<<: *fickle, name: fickle-2}}
  - {at: 60, submit: {<<: *fickle, name: fickle-3}}
  - {at: 90, submit: {name: soon, owner: bo, resources: {cpu: 1}, simulate: {duration: 5}}}
  - {at: 100, submit: {name: everywhere, owner: bo, instances: 10, max_per: {node: 1}, resources: {cpu: 1}}}
until: 110
expect:
  - {job: soon, nodes: [snug]}
  - {at: 100, running: {everywhere: 10}}
---
about: no more than a tenth of the nodes are set aside, though three in ten fail every user's runs
# The first runs have only the three large nodes, and best-fit sends the retries to the small ones that join later.
settings: {placement: best-fit}
nodes: [{name: flaky, count: 3, resources: {cpu: 64}}]
timeline:
  - {at: 0, submit: &task {name: ada, owner: ada, instances: 3, max_per: {node: 1}, retries: 1, resources: {cpu: 1}, simulate: {duration: 20, fail_attempts: 1}}}
  - {at: 0, submit: {<<: *task, name: bo, owner: bo, simulate: {duration: 22, fail_attempts: 1}}}
  - {at: 0, submit: {<<: *task, name: cy, owner: cy, simulate: {duration: 24, fail_attempts: 1}}}
  - {at: 0, submit: {<<: *task, name: di, owner: di, simulate: {duration: 26, fail_attempts: 1}}}
  - {at: 0, submit: {<<: *task, name: ed, owner: ed, simulate: {duration: 28, fail_attempts: 1}}}
  - {at: 0, submit: {<<: *task, name: flo, owner: flo, simulate: {duration: 30, fail_attempts: 1}}}
  - {at: 0, submit: {<<: *task, name: gus, owner: gus, simulate: {duration: 32, fail_attempts: 1}}}
  - {at: 0, submit: {<<: *task, name: hal, owner: hal, simulate: {duration: 34, fail_attempts: 1}}}
  - {at: 10, add_node: {name: host, count: 7, resources: {cpu: 4}}}
  - {at: 90, submit: {name: everywhere, instances: 10, max_per: {node: 1}, resources: {cpu: 1}}}
until: 100
expect:
  - {job: hal, node: flaky-2, failed: 1, succeeded: 0}
  - {job: everywhere, at: 90, runs: {min: 9}}
---
about: a cluster of fewer than ten nodes has none set aside
settings: {placement: best-fit}
nodes: [{name: flaky, resources: {cpu: 16}}, {name: host, count: 3, resources: {cpu: 64}}]
timeline:
  - {at: 0, submit: &task {name: ada, owner: ada, instances: 2, retries: 1, resources: {cpu: 1}, simulate: {duration: 20, fail_attempts: 1}}}
  - {at: 0, submit: {<<: *task, name: bo, owner: bo, simulate: {duration: 22, fail_attempts: 1}}}
  - {at: 0, submit: {<<: *task, name: cy, owner: cy, simulate: {duration: 24, fail_attempts: 1}}}
  - {at: 0, submit: {<<: *task, name: di, owner: di, simulate: {duration: 26, fail_attempts: 1}}}
  - {at: 0, submit: {<<: *task, name: ed, owner: ed, simulate: {duration: 28, fail_attempts: 1}}}
  - {at: 0, submit: {<<: *task, name: flo, owner: flo, simulate: {duration: 30, fail_attempts: 1}}}
  - {at: 0, submit: {<<: *task, name: gus, owner: gus, simulate: {duration: 32, fail_attempts: 1}}}
  - {at: 0, submit: {<<: *task, name: hal, owner: hal, simulate: {duration: 34, fail_attempts: 1}}}
  - {at: 90, submit: {name: everywhere, instances: 4, max_per: {node: 1}, resources: {cpu: 1}}}
until: 100
expect:
  - {job: hal, node: flaky, failed: 2}
  - {at: 90, running: {everywhere: 4}}
---
about: a retry that must evict anyway does so on a node that has not failed it
nodes: [{name: h, count: 2, resources: {cpu: 8}}]
timeline:
  - {at: 0, submit: {name: g, resources: {cpu: 8}, priority: 5, retries: 1, simulate: {duration: 50, fail_attempts: 1}}}
  - {at: 1, submit: {name: f, resources: {cpu: 8}, instances: 2}}
until: 2000
expect:
  - {job: g, node_count: 2}

about: after a spot notice a lone instance preempts for its successor, which is ready before the node goes
nodes: [{name: spot, resources: {cpu: 2}}]
timeline:
  - {at: 0, submit: {name: api, type: service, priority: 5, resources: {cpu: 2}, simulate: {ready_after: 20}}}
  - {at: 10, add_node: {name: steady, resources: {cpu: 4}}}
  - {at: 20, submit: {name: render, instances: 4, resources: {cpu: 1}}}
  - {at: 100, reclaim_node: {node: spot, notice: 120}}
until: 1000
expect:
  - {job: api, since: 20, fewest_ready: 1, lost: 0}
  - {job: api, at: 219, nodes: [steady]}
  - {job: render, preempted: 2}
---
about: a draining service takes back its pool's reservation before the deadline
nodes: [{name: old, resources: {cpu: 3}}]
pools: [{name: /web, reservation: {cpu: 6}}, {name: /guest}]
timeline:
  - {at: 0, submit: {name: api, type: service, pool: /web, instances: 3, resources: {cpu: 1}, simulate: {ready_after: 10}}}
  - {at: 10, add_node: {name: new, resources: {cpu: 8}}}
  - {at: 20, submit: {name: borrower, pool: /guest, instances: 8, resources: {cpu: 1}}}
  - {at: 100, drain_node: {node: old, deadline: 600}}
until: 1000
expect:
  - {job: api, since: 10, fewest_ready: {min: 2}}
  - {job: api, at: 400, runs: 3, nodes: [new]}
  - {job: borrower, preempted: 3}
---
about: a draining service that may preempt nothing stays until the deadline
nodes: [{name: old, resources: {cpu: 2}}]
timeline:
  - {at: 0, submit: {name: api, type: service, resources: {cpu: 2}}}
  - {at: 10, add_node: {name: new, resources: {cpu: 2}}}
  - {at: 20, submit: {name: senior, priority: 5, resources: {cpu: 2}}}
  - {at: 100, drain_node: {node: old, deadline: 600}}
until: 1000
expect:
  - {job: api, at: 699, nodes: [old]}
  - {at: 701, running: {api: 0, senior: 1}}
  - {preemptions: 0}
---
about: a drain keeps one instance ready even where the budget would let all go at once
nodes: [{name: old, resources: {cpu: 4}}]
timeline:
  - {at: 0, submit: {name: api, type: service, instances: 2, max_unavailable: 2, resources: {cpu: 1}, simulate: {ready_after: 30}}}
  - {at: 10, add_node: {name: new, resources: {cpu: 4}}}
  - {at: 100, drain_node: old}
until: 1000
expect:
  - {job: api, since: 30, fewest_ready: {min: 1}, most_at_once: {max: 3}}
  - {job: api, at: 200, runs: 2, nodes: [new]}
---
about: a successor that is not ready by the deadline does not keep the old run on the node
nodes: [{name: old, resources: {cpu: 4}}]
timeline:
  - {at: 0, submit: {name: api, type: service, resources: {cpu: 1}, simulate: {ready_after: 90}}}
  - {at: 10, add_node: {name: new, resources: {cpu: 4}}}
  - {at: 100, drain_node: {node: old, deadline: 40}}
until: 1000
expect:
  - {job: api, at: 139, nodes: [new, old]}
  - {job: api, at: 141, nodes: [new]}
  - {job: api, runs: 2}
---
about: a drain never overlaps a stateful job or a service that waits for lost nodes
nodes: [{name: old, resources: {cpu: 4}}]
timeline:
  - {at: 0, submit: {name: db, type: stateful, resources: {cpu: 1}, simulate: {ready_after: 20}}}
  - {at: 0, submit: {name: leader, type: service, on_lost: wait, resources: {cpu: 1}, simulate: {ready_after: 20}}}
  - {at: 10, add_node: {name: new, resources: {cpu: 4}}}
  - {at: 100, drain_node: {node: old, deadline: 600}}
until: 1000
expect:
  - {job: db, runs: 1, nodes: [old]}
  - {job: leader, most_at_once: 1}
  - {job: leader, at: 900, nodes: [new]}
---
about: a drain's overlap stays within max_per and the limits of the pool and of its parent
nodes: [{name: old, resources: {cpu: 4}, labels: {rack: r1}}]
pools: [{name: /team, limit: {cpu: 1}}, {name: /team/web}, {name: /each, user_limit: {cpu: 1}}]
timeline:
  - {at: 0, submit: {name: apart, type: service, max_per: {rack: 1}, resources: {cpu: 1}, simulate: {ready_after: 20}}}
  - {at: 0, submit: {name: capped, type: service, pool: /team/web, resources: {cpu: 1}, simulate: {ready_after: 20}}}
  - {at: 0, submit: {name: mine, type: service, pool: /each, resources: {cpu: 1}, simulate: {ready_after: 20}}}
  - {at: 10, add_node: {name: new, resources: {cpu: 8}, labels: {rack: r1}}}
  - {at: 100, drain_node: {node: old, deadline: 600}}
until: 1000
expect:
  - {job: apart, most_at_once: 1, nodes: [new, old]}
  - {job: capped, most_at_once: 1, nodes: [new, old]}
  - {job: mine, most_at_once: 1, nodes: [new, old]}
---
about: max_surge turns a drain's overlap off, or raises it
nodes: [{name: old, resources: {cpu: 8}}]
timeline:
  - {at: 0, submit: {name: lone, type: service, max_surge: 0, resources: {cpu: 1}, simulate: {ready_after: 20}}}
  - {at: 0, submit: {name: wide, type: service, instances: 4, max_surge: 2, resources: {cpu: 1}, simulate: {ready_after: 20}}}
  - {at: 10, add_node: {name: new, resources: {cpu: 8}}}
  - {at: 100, drain_node: old}
until: 1000
expect:
  - {job: lone, most_at_once: 1}
  - {job: lone, at: 200, nodes: [new]}
  - {job: wide, at: 110, runs: 6}
  - {job: wide, most_at_once: 6, since: 20, fewest_ready: {min: 3}}
  - {job: wide, at: 200, runs: 4, nodes: [new]}
---
about: a spot notice rolls a stalled update back at once, so that the old version can move
nodes: [{name: spot, resources: {cpu: 2}}]
timeline:
  - {at: 0, submit: {name: api, type: service, resources: {cpu: 2}, simulate: {ready_after: 20}}}
  - {at: 10, add_node: {name: steady, resources: {cpu: 2}}}
  - {at: 100, submit: {name: api, type: service, resources: {cpu: 20}}}
  - {at: 110, reclaim_node: {node: spot, notice: 60}}
until: 1000
expect:
  - {job: api, since: 20, fewest_ready: 1, versions: [1]}
---
about: a lone instance reclaims its pool's reservation for its successor
nodes: [{name: old, resources: {cpu: 2}}]
pools: [{name: /web, reservation: {cpu: 2}}, {name: /guest}]
timeline:
  - {at: 0, submit: {name: api, type: service, pool: /web, resources: {cpu: 2}, simulate: {ready_after: 20}}}
  - {at: 10, add_node: {name: new, resources: {cpu: 4}}}
  - {at: 20, submit: {name: borrower, pool: /guest, instances: 4, resources: {cpu: 1}}}
  - {at: 100, drain_node: old}
until: 1000
expect:
  - {job: api, since: 20, fewest_ready: 1}
  - {job: api, at: 121, nodes: [new]}
  - {job: borrower, preempted: 2}
---
about: a successor that loses its node is followed by another, and the old run stays meanwhile
nodes: [{name: old, resources: {cpu: 2}}]
timeline:
  - {at: 0, submit: {name: api, type: service, resources: {cpu: 2}, simulate: {ready_after: 20}}}
  - {at: 10, add_node: {name: first, resources: {cpu: 2}}}
  - {at: 100, drain_node: old}
  - {at: 110, fail_node: first}
  - {at: 200, add_node: {name: second, resources: {cpu: 2}}}
until: 1000
expect:
  - {job: api, since: 20, fewest_ready: 1, runs: 3}
  - {job: api, at: 221, nodes: [second]}
---
about: a drain that is called off stops the successor and keeps the old run
nodes: [{name: old, resources: {cpu: 2}}]
timeline:
  - {at: 0, submit: {name: api, type: service, resources: {cpu: 2}, simulate: {ready_after: 20}}}
  - {at: 10, add_node: {name: new, resources: {cpu: 2}}}
  - {at: 100, drain_node: old}
  - {at: 110, recover_node: old}
until: 1000
expect:
  - {job: api, at: 111, nodes: [old]}
  - {job: api, runs: 2, stopped: 1}
---
about: an instance that its pool's limit keeps waiting does not block a drain
nodes: [{name: old, resources: {cpu: 4}}]
pools: [{name: /web, limit: {cpu: 3}}]
timeline:
  - {at: 0, submit: {name: api, type: service, pool: /web, instances: 4, resources: {cpu: 1}, simulate: {ready_after: 20}}}
  - {at: 10, add_node: {name: new, resources: {cpu: 4}}}
  - {at: 100, drain_node: old}
until: 1000
expect:
  - {job: api, since: 20, fewest_ready: 2}
  - {job: api, at: 200, runs: 3, nodes: [new]}
---
about: instances that the deadline stops preempt at once
nodes: [{name: spot, resources: {cpu: 4}}]
timeline:
  - {at: 0, submit: {name: api, type: service, priority: 5, instances: 4, resources: {cpu: 1}, simulate: {ready_after: 60}}}
  - {at: 10, add_node: {name: steady, resources: {cpu: 4}}}
  - {at: 20, submit: {name: render, instances: 4, resources: {cpu: 1}}}
  - {at: 100, reclaim_node: {node: spot, notice: 90}}
until: 1000
expect:
  - {job: api, since: 60, fewest_ready: 1}
  - {job: api, at: 190, runs: 4, nodes: [steady]}
---
about: a group that has nowhere to go does not keep successors from another
nodes: [{name: old, resources: {cpu: 8, gpu: 1}}]
timeline:
  - {at: 0, submit: {name: s, type: service, max_surge: 1, simulate: {ready_after: 10}, groups: [{name: b, instances: 2, resources: {cpu: 2}}, {name: a, instances: 1, resources: {gpu: 1}}]}}
  - {at: 10, add_node: {name: c, resources: {cpu: 4}}}
  - {at: 100, drain_node: {node: old, deadline: 600}}
until: 1000
expect:
  - {job: s, at: 105, runs: 4}
  - {job: s, at: 115, runs: 4}
  - {job: s, at: 200, runs: 3, nodes: [c, old]}
---
about: scarce room after a spot notice goes to the service of higher priority
nodes: [{name: old, resources: {cpu: 2}}]
timeline:
  - {at: 0, submit: {name: low, type: service, resources: {cpu: 1}, simulate: {ready_after: 10}}}
  - {at: 0, submit: {name: high, priority: 5, type: service, resources: {cpu: 1}, simulate: {ready_after: 10}}}
  - {at: 10, add_node: {name: k, resources: {cpu: 1}}}
  - {at: 100, reclaim_node: {node: old, notice: 30}}
until: 1000
expect:
  - {job: high, since: 10, fewest_ready: 1}
---
about: a service follows the one that it must be near as soon as that has a successor
nodes: [{name: old, resources: {cpu: 2}}]
timeline:
  - {at: 0, submit: {name: s, type: service, affinity: [a], resources: {cpu: 1}, simulate: {ready_after: 10}}}
  - {at: 1, submit: {name: a, type: service, resources: {cpu: 1}, simulate: {ready_after: 50}}}
  - {at: 10, add_node: {name: k, resources: {cpu: 2}}}
  - {at: 100, reclaim_node: {node: old, notice: 55}}
until: 1000
expect:
  - {job: s, since: 11, fewest_ready: 1}
---
about: a spot notice too short for one at a time still keeps an instance ready
nodes: [{name: spot, resources: {cpu: 4}}]
timeline:
  - {at: 0, submit: {name: s, type: service, instances: 4, resources: {cpu: 1}, simulate: {ready_after: 20}}}
  - {at: 10, add_node: {name: k, resources: {cpu: 4}}}
  - {at: 100, reclaim_node: {node: spot, notice: 25}}
until: 1000
expect:
  - {job: s, since: 20, fewest_ready: {min: 1}, lost: 0}
  - {job: s, at: 126, runs: 4}
---
about: a drain in the middle of an update shares its budget
nodes: [{name: h, count: 3, resources: {cpu: 4}}]
timeline:
  - {at: 0, submit: &s {name: s, type: service, instances: 6, resources: {cpu: 1}, simulate: {ready_after: 20}}}
  - {at: 100, submit: {<<: *s, env: {V: "2"}}}
  - {at: 105, drain_node: h-0}
until: 1000
expect:
  - {job: s, since: 20, fewest_ready: 5}
  - {job: s, at: 400, runs: 6, versions: [2], nodes: [h-1, h-2]}
---
about: a drained GPU service reclaims a reservation of only GPUs
nodes: [{name: old, resources: {cpu: 4, gpu: 1}}]
pools: [{name: /p, reservation: {gpu: 1}}, {name: /q}]
timeline:
  - {at: 0, submit: {name: s, pool: /p, type: service, resources: {cpu: 2, gpu: 1}, simulate: {ready_after: 10}}}
  - {at: 10, add_node: {name: k, resources: {cpu: 4, gpu: 2}}}
  - {at: 20, submit: {name: t, pool: /q, instances: 2, resources: {cpu: 2, gpu: 1}}}
  - {at: 100, reclaim_node: {node: old, notice: 30}}
until: 1000
expect:
  - {job: s, since: 10, fewest_ready: 1}
  - {job: t, preempted: 1}
---
about: a successor on a node that then gets its own spot notice moves on
nodes: [{name: old, resources: {cpu: 1}}]
timeline:
  - {at: 0, submit: {name: s, type: service, resources: {cpu: 1}, simulate: {ready_after: 20}}}
  - {at: 10, add_node: {name: b, resources: {cpu: 1}}}
  - {at: 100, reclaim_node: {node: old, notice: 60}}
  - {at: 105, add_node: {name: c, resources: {cpu: 1}}}
  - {at: 110, reclaim_node: {node: b, notice: 5}}
until: 1000
expect:
  - {job: s, since: 20, fewest_ready: 1}
  - {job: s, at: 140, nodes: [c]}

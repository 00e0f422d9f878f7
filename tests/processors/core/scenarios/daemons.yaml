about: a daemon evicts a gang whole, and ignores reservations
nodes: [{name: h, count: 2, resources: {cpu: 2}}]
pools: [{name: /a, reservation: {cpu: 4}}]
timeline:
  - {at: 0, submit: {name: gang, pool: /a, instances: 2, gang: true, resources: {cpu: 2}}}
  - {at: 10, submit: {name: logs, type: daemon, resources: {cpu: 1}}}
until: 100
expect:
  - {at: 10, running: {gang: 0, logs: 2}}
---
about: a daemon that waits behind non-preemptible work gets the room first
nodes: [{name: h, resources: {cpu: 2}}]
timeline:
  - {at: 0, submit: {name: firm, instances: 6, preemptible: false, priority: 5, resources: {cpu: 1}, simulate: {duration: 50}}}
  - {at: 10, submit: {name: logs, type: daemon, resources: {cpu: 1}}}
until: 300
expect:
  - {job: logs, started: 50}
---
about: a daemon is placed before a job of the same instant
nodes: [{name: h, resources: {cpu: 2}}]
timeline:
  - {at: 0, submit: {name: firm, preemptible: false, resources: {cpu: 2}}}
  - {at: 0, submit: {name: logs, type: daemon, resources: {cpu: 1}}}
  - {at: 10, add_node: {name: new, resources: {cpu: 2}}}
until: 100
expect:
  - {at: 10, running: {logs: 2, firm: 0}}
  - {preemptions: 0}
---
about: a daemon is updated within its budget
nodes: [{name: h, count: 3, resources: {cpu: 2}}]
timeline:
  - {at: 0, submit: {name: logs, type: daemon, resources: {cpu: 1}, simulate: {ready_after: 10}}}
  - {at: 50, submit: {name: logs, type: daemon, env: {V: '2'}, resources: {cpu: 1}, simulate: {ready_after: 10}}}
until: 100
expect:
  - {job: logs, since: 10, fewest_ready: 2}
  - {job: logs, at: 70, versions: [2], runs: 3}
---
about: a daemon that grows evicts for its new size
nodes: [{name: h, resources: {cpu: 4}}]
timeline:
  - {at: 0, submit: {name: logs, type: daemon, resources: {cpu: 1}}}
  - {at: 1, submit: {name: bulk, instances: 9, resources: {cpu: 1}}}
  - {at: 50, submit: {name: logs, type: daemon, resources: {cpu: 2}}}
until: 100
expect:
  - {at: 50, running: {logs: 1, bulk: 2}}
  - {job: logs, at: 50, versions: [2]}
---
about: a daemon returns when a drain ends
nodes: [{name: h, count: 2, resources: {cpu: 2}}]
timeline:
  - {at: 0, submit: {name: logs, type: daemon, resources: {cpu: 1}}}
  - {at: 10, drain_node: h-0}
  - {at: 20, recover_node: h-0}
  - {at: 30, fail_node: h-1}
  - {at: 40, recover_node: h-1}
until: 100
expect:
  - {at: 10, running: {logs: 1}}
  - {at: 20, running: {logs: 2}}
  - {at: 30, running: {logs: 1}}
  - {at: 40, running: {logs: 2}}
---
about: a daemon is updated though a node is lost
nodes: [{name: h, count: 3, resources: {cpu: 2}}]
timeline:
  - {at: 0, submit: {name: logs, type: daemon, resources: {cpu: 1}}}
  - {at: 10, fail_node: h-0}
  - {at: 50, submit: {name: logs, type: daemon, env: {V: '2'}, resources: {cpu: 1}}}
until: 100
expect:
  - {job: logs, at: 99, versions: [2], runs: 2}
---
about: a bad daemon update rolls back
nodes: [{name: h, count: 3, resources: {cpu: 2}}]
timeline:
  - {at: 0, submit: {name: logs, type: daemon, resources: {cpu: 1}}}
  - {at: 50, submit: {name: logs, type: daemon, env: {V: '2'}, resources: {cpu: 1}, simulate: {healthy: false}}}
until: 500
expect:
  - {job: logs, since: 1, fewest_ready: 2}
  - {job: logs, at: 351, versions: [1], runs: 3}
---
about: a drain stops what remains after an hour, and then the daemon
nodes: [{name: h, resources: {cpu: 4}}]
timeline:
  - {at: 0, submit: {name: logs, type: daemon, resources: {cpu: 1}}}
  - {at: 0, submit: {name: db, type: stateful, resources: {cpu: 1}}}
  - {at: 0, submit: {name: bulk, resources: {cpu: 1}}}
  - {at: 10, drain_node: h}
  - {at: 20, add_node: {name: new, resources: {cpu: 4}}}
until: 4000
expect:
  - {at: 3609, running: {logs: 2, db: 1}}
  - {at: 3610, running: {logs: 1, db: 0, bulk: 1}}
---
about: a daemon gets its room back after it crashes
nodes: [{name: h, resources: {cpu: 2}}]
timeline:
  - {at: 0, submit: {name: logs, type: daemon, resources: {cpu: 1}, simulate: {duration: 10, fail_attempts: 1}}}
  - {at: 1, submit: {name: firm, instances: 4, preemptible: false, resources: {cpu: 1}}}
until: 15
expect:
  - {at: 11, running: {logs: 1}}
---
about: a daemon keeps the budget of a service that it evicts
nodes: [{name: h, count: 3, resources: {cpu: 1}}]
timeline:
  - {at: 0, submit: {name: web, type: service, instances: 3, preemptible: true, resources: {cpu: 1}}}
  - {at: 10, submit: {name: logs, type: daemon, resources: {cpu: 1}}}
until: 100
expect:
  - {job: web, since: 1, fewest_ready: 2}
  - {at: 10, running: {logs: 1}}
---
about: a stateful instance and a daemon both return to a recovered node first
nodes: [{name: h, resources: {cpu: 2}}]
timeline:
  - {at: 0, submit: {name: db, type: stateful, resources: {cpu: 1}}}
  - {at: 0, submit: {name: logs, type: daemon, resources: {cpu: 1}}}
  - {at: 1, submit: {name: bulk, instances: 4, priority: 9, resources: {cpu: 1}}}
  - {at: 10, fail_node: h}
  - {at: 20, recover_node: h}
until: 100
expect:
  - {at: 20, running: {db: 1, logs: 1, bulk: 0}}

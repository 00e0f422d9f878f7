about: a stateful instance is not stopped for a version that fits only on a node other than its own
nodes: [{name: small, resources: {cpu: 2}}]
timeline:
  - {at: 0, submit: {name: db, type: stateful, resources: {cpu: 2}}}
  - {at: 10, add_node: {name: large, resources: {cpu: 16}}}
  - {at: 100, submit: {name: db, type: stateful, resources: {cpu: 4}}}
until: 2000
expect:
  - {job: db, runs: 1, stopped: 0}
---
about: room that an update frees is kept from waiting work until the rollback has used it
# The new version is smaller, so it leaves a core free for each instance that it replaces.
nodes: [{name: host, resources: {cpu: 6}}]
timeline:
  - {at: 0, submit: {name: api, type: service, instances: 3, max_unavailable: 2, resources: {cpu: 2}}}
  - {at: 10, submit: {name: squatter, instances: 4, preemptible: false, resources: {cpu: 1}}}
  - {at: 100, submit: {name: api, type: service, instances: 3, max_unavailable: 2, resources: {cpu: 1}, simulate: {healthy: false}}}
until: 2000
expect:
  - {job: api, since: 1, fewest_ready: {min: 1}}
  - {job: api, at: 1900, runs: 3, versions: [1]}
  - {job: squatter, runs: 0}
---
about: room that an update frees goes to waiting work once the update has ended, and no sooner
nodes: [{name: host, resources: {cpu: 6}}]
timeline:
  - {at: 0, submit: {name: api, type: service, instances: 3, resources: {cpu: 2}, simulate: {ready_after: 20}}}
  - {at: 30, submit: {name: patient, instances: 4, resources: {cpu: 1}}}
  - {at: 100, submit: {name: api, type: service, instances: 3, resources: {cpu: 1}, simulate: {ready_after: 20}}}
until: 1000
expect:
  # Three instances, one at a time, take 60 s, and the last is replaced at 140.
  - {job: patient, started: {min: 140, max: 200}}
  - {at: 900, running: {api: 3, patient: 3}}
---
about: a daemon whose new version fits only some of its nodes keeps its budget and every node
nodes: [{name: large, count: 2, resources: {cpu: 8}}, {name: small, count: 3, resources: {cpu: 2}}]
timeline:
  - {at: 0, submit: {name: logs, type: daemon, resources: {cpu: 1}, simulate: {ready_after: 5}}}
  - {at: 100, submit: {name: logs, type: daemon, resources: {cpu: 4}, simulate: {ready_after: 5}}}
until: 2000
expect:
  - {job: logs, since: 10, fewest_ready: {min: 4}}
  - {job: logs, node: small-0, stopped: 0}
  - {job: logs, at: 1900, runs: 5, versions: [1]}
---
about: instances that never had room neither block an update nor roll it back
# Four of seven instances have room, so the three that wait already exceed max_unavailable.
nodes: [{name: host, count: 2, resources: {cpu: 2}}]
timeline:
  - {at: 0, submit: {name: api, type: service, instances: 7, env: {V: "1"}, resources: {cpu: 1}, simulate: {ready_after: 5}}}
  - {at: 100, submit: {name: api, type: service, instances: 7, env: {V: "2"}, resources: {cpu: 1}, simulate: {ready_after: 5}}}
until: 2000
expect:
  - {job: api, since: 10, fewest_ready: 3}
  - {job: api, at: 1900, runs: 4, versions: [2]}
---
about: by default an update starts a successor first only for a service's last ready instance
nodes: [{name: host, count: 2, resources: {cpu: 8}}]
timeline:
  - {at: 0, submit: {name: lone, type: service, env: {V: "1"}, resources: {cpu: 1}, simulate: {ready_after: 20}}}
  - {at: 0, submit: {name: trio, type: service, instances: 3, env: {V: "1"}, resources: {cpu: 1}, simulate: {ready_after: 20}}}
  - {at: 100, submit: {name: lone, type: service, env: {V: "2"}, resources: {cpu: 1}, simulate: {ready_after: 20}}}
  - {at: 100, submit: {name: trio, type: service, instances: 3, env: {V: "2"}, resources: {cpu: 1}, simulate: {ready_after: 20}}}
until: 1000
expect:
  - {job: trio, most_at_once: 3, since: 20, fewest_ready: 2}
  - {job: lone, most_at_once: 2, since: 20, fewest_ready: 1}
  - {job: lone, at: 130, runs: 1, versions: [2]}
  - {job: trio, at: 200, runs: 3, versions: [2]}
---
about: max_surge of 2 starts two successors before any old instance stops, and of 0 starts none
nodes: [{name: host, count: 2, resources: {cpu: 8}}]
timeline:
  - {at: 0, submit: {name: wide, type: service, instances: 4, max_surge: 2, env: {V: "1"}, resources: {cpu: 1}, simulate: {ready_after: 20}}}
  - {at: 0, submit: {name: lone, type: service, max_surge: 0, env: {V: "1"}, resources: {cpu: 1}, simulate: {ready_after: 20}}}
  - {at: 100, submit: {name: wide, type: service, instances: 4, max_surge: 2, env: {V: "2"}, resources: {cpu: 1}, simulate: {ready_after: 20}}}
  - {at: 100, submit: {name: lone, type: service, max_surge: 0, env: {V: "2"}, resources: {cpu: 1}, simulate: {ready_after: 20}}}
until: 1000
expect:
  - {job: wide, at: 110, runs: 6, versions: [1, 2]}
  - {job: wide, most_at_once: 6, since: 20, fewest_ready: {min: 3}}
  - {job: wide, at: 200, runs: 4, versions: [2]}
  - {job: lone, most_at_once: 1}
  - {job: lone, at: 130, versions: [2]}
---
about: an update never overlaps a stateful job, a daemon or a service that waits for lost nodes, nor passes a limit or max_per
# Each has one instance and room beside it, and each is still updated.
nodes: [{name: host, resources: {cpu: 16}}]
pools: [{name: /capped, limit: {cpu: 1}}]
timeline:
  - {at: 0, submit: &db {name: db, type: stateful, resources: {cpu: 1}, simulate: {ready_after: 20}}}
  - {at: 0, submit: &logs {name: logs, type: daemon, resources: {cpu: 1}, simulate: {ready_after: 20}}}
  - {at: 0, submit: &leader {name: leader, type: service, on_lost: wait, resources: {cpu: 1}, simulate: {ready_after: 20}}}
  - {at: 0, submit: &capped {name: capped, type: service, pool: /capped, resources: {cpu: 1}, simulate: {ready_after: 20}}}
  - {at: 0, submit: &apart {name: apart, type: service, max_per: {node: 1}, resources: {cpu: 1}, simulate: {ready_after: 20}}}
  - {at: 100, submit: {<<: *db, env: {V: "2"}}}
  - {at: 100, submit: {<<: *logs, env: {V: "2"}}}
  - {at: 100, submit: {<<: *leader, env: {V: "2"}}}
  - {at: 100, submit: {<<: *capped, env: {V: "2"}}}
  - {at: 100, submit: {<<: *apart, env: {V: "2"}}}
until: 1000
expect:
  - {job: db, most_at_once: 1, runs: 2, versions: [1, 2]}
  - {job: logs, most_at_once: 1, runs: 2, versions: [1, 2]}
  - {job: leader, most_at_once: 1, runs: 2, versions: [1, 2]}
  - {job: capped, most_at_once: 1, runs: 2, versions: [1, 2]}
  - {job: apart, most_at_once: 1, runs: 2, versions: [1, 2]}
---
about: a version that fits only some of a service's instances stops none
nodes: [{name: host, resources: {cpu: 6}}]
timeline:
  - {at: 0, submit: {name: api, type: service, instances: 4, resources: {cpu: 1}}}
  - {at: 100, submit: {name: api, type: service, instances: 4, resources: {cpu: 2}}}
until: 1000
expect:
  - {job: api, runs: 4, stopped: 0}
---
about: a larger version preempts for its replacements at once
nodes: [{name: host, resources: {cpu: 6}}]
timeline:
  - {at: 0, submit: {name: api, type: service, priority: 5, instances: 2, resources: {cpu: 1}}}
  - {at: 10, submit: {name: render, instances: 4, resources: {cpu: 1}}}
  - {at: 100, submit: {name: api, type: service, priority: 5, instances: 2, resources: {cpu: 2}}}
until: 1000
expect:
  - {job: api, at: 101, runs: 2, versions: [2]}
  - {job: render, preempted: 2}
---
about: the quota that an update frees stays with the service, on whichever node others would use it
nodes: [{name: host, count: 2, resources: {cpu: 8}}]
pools: [{name: /team, limit: {cpu: 4}}]
timeline:
  - {at: 0, submit: {name: api, type: service, pool: /team, instances: 2, resources: {cpu: 2}}}
  - {at: 10, submit: {name: squatter, pool: /team, preemptible: false, resources: {cpu: 1}}}
  - {at: 100, submit: {name: api, type: service, pool: /team, instances: 2, resources: {cpu: 1}, simulate: {healthy: false}}}
until: 1000
expect:
  - {job: api, at: 900, runs: 2, versions: [1]}
  - {job: squatter, runs: 0}
---
about: a version that keeps crashing does not lose its room while it is in backoff
nodes: [{name: host, resources: {cpu: 4, gpu: 2}}]
timeline:
  - {at: 0, submit: {name: api, type: service, instances: 2, resources: {gpu: 1}}}
  - {at: 10, submit: {name: squatter, preemptible: false, resources: {gpu: 1}}}
  - {at: 100, submit: {name: api, type: service, instances: 2, env: {V: "2"}, resources: {gpu: 1}, simulate: {duration: 1, fail_attempts: 99, healthy: false}}}
until: 1000
expect:
  - {job: api, at: 900, runs: 2, versions: [1]}
  - {job: squatter, runs: 0}
---
about: a lone instance whose successor keeps crashing is never stopped
nodes: [{name: host, resources: {cpu: 4}}]
timeline:
  - {at: 0, submit: {name: api, type: service, resources: {cpu: 2}}}
  - {at: 100, submit: {name: api, type: service, env: {V: "2"}, resources: {cpu: 2}, simulate: {duration: 5, fail_attempts: 99, healthy: false}}}
  - {at: 102, submit: {name: squatter, preemptible: false, resources: {cpu: 2}}}
until: 1000
expect:
  - {job: api, since: 1, fewest_ready: 1, stopped: 0, failed: 1}
---
about: a daemon whose new version matches no node stays on all of them
nodes: [{name: host, count: 3, resources: {cpu: 4}, labels: {disk: ssd}}]
timeline:
  - {at: 0, submit: {name: logs, type: daemon, require: {disk: [ssd]}}}
  - {at: 100, submit: {name: logs, type: daemon, require: {disk: [sdd]}}}
until: 1000
expect:
  - {job: logs, runs: 3, stopped: 0}
---
about: a stateful instance that waits for a lost node neither blocks an update nor rolls it back
nodes: [{name: host, count: 3, resources: {cpu: 1}}]
timeline:
  - {at: 0, submit: &store {name: db, type: stateful, instances: 3, resources: {cpu: 1}, simulate: {ready_after: 5}}}
  - {at: 50, fail_node: host-0}
  - {at: 100, submit: {<<: *store, env: {V: "2"}}}
until: 1000
expect:
  - {job: db, since: 10, fewest_ready: 1}
  - {job: db, at: 900, runs: 2, versions: [2]}
---
about: instances that are added with an update start before the budget is spent
nodes: [{name: host, resources: {cpu: 8}}]
timeline:
  - {at: 0, submit: {name: api, type: service, instances: 3, resources: {cpu: 1}, simulate: {ready_after: 20}}}
  - {at: 100, submit: {name: api, type: service, instances: 5, env: {V: "2"}, resources: {cpu: 1}, simulate: {ready_after: 20}}}
until: 1000
expect:
  - {job: api, since: 20, fewest_ready: 3}
  - {job: api, at: 900, runs: 5, versions: [2]}
---
about: two stateful instances do not both count on the same free room to grow
nodes: [{name: host, resources: {cpu: 4}}]
timeline:
  - {at: 0, submit: &small {name: db, type: stateful, instances: 2, max_unavailable: 2, resources: {cpu: 1}}}
  - {at: 100, submit: {<<: *small, resources: {cpu: 3}}}
until: 1000
expect:
  - {job: db, at: 101, runs: 2, versions: [1, 2]}
  - {job: db, at: 900, runs: 2, versions: [1]}
---
about: under best-fit a successor goes to another node, even one with GPUs, though the old run's node is the snuggest
settings: {placement: best-fit}
nodes: [{name: first, resources: {cpu: 2}}]
timeline:
  - {at: 0, submit: &api {name: api, type: service, resources: {cpu: 1}, simulate: {ready_after: 20}}}
  - {at: 10, add_node: {name: second, resources: {cpu: 8, gpu: 1}}}
  - {at: 100, submit: {<<: *api, env: {V: "2"}}}
until: 1000
expect:
  - {job: api, at: 110, nodes: [first, second]}
---
about: under spread a successor goes to another node, though the old run's node is the emptiest
settings: {placement: spread}
nodes: [{name: first, resources: {cpu: 64}}]
timeline:
  - {at: 0, submit: &api {name: api, type: service, resources: {cpu: 1}, simulate: {ready_after: 20}}}
  - {at: 10, add_node: {name: second, resources: {cpu: 1}}}
  - {at: 100, submit: {<<: *api, env: {V: "2"}}}
until: 1000
expect:
  - {job: api, at: 110, nodes: [first, second]}
---
about: a successor that must preempt does so on another node, though the old run's node would cost fewer victims
nodes: [{name: first, resources: {cpu: 4}}]
timeline:
  - {at: 0, submit: &api {name: api, type: service, priority: 5, resources: {cpu: 1}, simulate: {ready_after: 20}}}
  - {at: 5, submit: {name: near, resources: {cpu: 3}}}
  - {at: 10, add_node: {name: second, resources: {cpu: 3}}}
  - {at: 10, submit: {name: far, priority: 1, instances: 3, resources: {cpu: 1}}}
  - {at: 100, submit: {<<: *api, resources: {cpu: 3}}}
until: 1000
expect:
  - {job: api, at: 110, nodes: [first, second]}
---
about: a service that is probed on a fixed port overlaps only on nodes where it has no run, and otherwise stops first
nodes: [{name: host, count: 3, resources: {cpu: 8}}]
timeline:
  - {at: 0, submit: &lone {name: lone, type: service, require: {node: [host-0]}, readiness_probe: {http_get: {port: 8080}}, simulate: {ready_after: 20}}}
  - {at: 0, submit: &pair {name: pair, type: service, instances: 2, max_surge: 2, liveness_probe: {tcp_socket: {port: 9090}}, simulate: {ready_after: 20}}}
  - {at: 100, submit: {<<: *lone, env: {V: "2"}}}
  - {at: 100, submit: {<<: *pair, env: {V: "2"}}}
until: 1000
expect:
  - {job: lone, most_at_once: 1}
  - {job: lone, at: 101, versions: [2]}
  - {job: pair, most_at_once: 3, since: 20, fewest_ready: 2}
  - {job: pair, at: 110, node_count: 3}
  - {job: pair, at: 130, node_count: 3}
  - {job: pair, at: 141, runs: 2, versions: [2]}
---
about: an update goes on when a daemon takes the new node on which a waiting instance was about to start
nodes: [{name: first, resources: {cpu: 2}}]
timeline:
  - {at: 0, submit: {name: logs, type: daemon, resources: {cpu: 1}}}
  - {at: 0, submit: &api {name: api, type: service, instances: 2, resources: {cpu: 1}, simulate: {ready_after: 5}}}
  - {at: 100, add_node: {name: second, resources: {cpu: 1}}}
  - {at: 100, submit: {<<: *api, env: {V: "2"}}}
until: 1000
expect:
  - {job: api, at: 101, runs: 1, versions: [2]}
---
about: halves of two different devices are kept for a rollback to whole devices
nodes: [{name: g, resources: {cpu: 8, gpu: 2}}]
timeline:
  - {at: 0, submit: &s {name: s, type: service, instances: 2, max_unavailable: 2, max_surge: 0, resources: {gpu: 1}, simulate: {ready_after: 10}}}
  - {at: 5, submit: {name: t, instances: 4, preemptible: false, resources: {gpu: 0.25}}}
  - {at: 100, submit: {<<: *s, resources: {gpu: 0.25}, simulate: {healthy: false}}}
until: 1000
expect:
  - {job: s, at: 900, runs: 2, versions: [1]}
  - {job: t, runs: 0}
---
about: one group's new size cannot be placed, so neither group stops
nodes: [{name: h, count: 2, resources: {cpu: 4}}]
timeline:
  - {at: 0, submit: {name: s, type: service, groups: [{name: a, instances: 2, resources: {cpu: 1}}, {name: b, instances: 2, resources: {cpu: 1}}]}}
  - {at: 100, submit: {name: s, type: service, env: {V: "2"}, groups: [{name: a, instances: 2, resources: {cpu: 9}}, {name: b, instances: 2, resources: {cpu: 1}}]}}
until: 1000
expect:
  - {job: s, runs: 4, stopped: 0}
---
about: a version that would enter another pool's reservation stops nothing
nodes: [{name: h, resources: {cpu: 8}}]
pools: [{name: /p}, {name: /q, reservation: {cpu: 6}}]
timeline:
  - {at: 0, submit: &s {name: s, pool: /p, type: service, instances: 2, resources: {cpu: 1}}}
  - {at: 100, submit: {<<: *s, resources: {cpu: 2}}}
until: 1000
expect:
  - {job: s, runs: 2, stopped: 0}
---
about: two services that grow into one spare core do not both stop for it
nodes: [{name: h, resources: {cpu: 3}}]
timeline:
  - {at: 0, submit: &a {name: a, type: service, max_surge: 0, resources: {cpu: 1}}}
  - {at: 0, submit: &b {name: b, type: stateful, resources: {cpu: 1}}}
  - {at: 100, submit: {<<: *b, resources: {cpu: 2}}}
  - {at: 100, submit: {<<: *a, resources: {cpu: 2}}}
until: 1000
expect:
  - {at: 101, running: {a: 1, b: 1}}
  - {at: 900, running: {a: 1, b: 1}}
---
about: a scale up past the room in the middle of an update neither blocks it nor rolls it back
nodes: [{name: h, resources: {cpu: 4}}]
timeline:
  - {at: 0, submit: &s {name: s, type: service, instances: 3, resources: {cpu: 1}, simulate: {ready_after: 20}}}
  - {at: 100, submit: {<<: *s, env: {V: "2"}}}
  - {at: 110, scale: {job: s, instances: 8}}
until: 1000
expect:
  - {job: s, since: 20, fewest_ready: 2}
  - {job: s, at: 900, runs: 4, versions: [2]}
---
about: a second update while a successor starts replaces the successor, not the old run
nodes: [{name: h, resources: {cpu: 2}}]
timeline:
  - {at: 0, submit: &s {name: s, type: service, resources: {cpu: 1}, simulate: {ready_after: 20}}}
  - {at: 100, submit: {<<: *s, env: {V: "2"}}}
  - {at: 110, submit: {<<: *s, env: {V: "3"}}}
until: 1000
expect:
  - {job: s, since: 20, fewest_ready: 1}
  - {job: s, at: 131, runs: 1, versions: [3]}
---
about: an unplaceable update on top of an unhealthy one goes back to the first
nodes: [{name: h, resources: {cpu: 6}}]
timeline:
  - {at: 0, submit: &s {name: s, type: service, instances: 3, resources: {cpu: 2}}}
  - {at: 5, submit: {name: t, preemptible: false, resources: {cpu: 1}}}
  - {at: 100, submit: {<<: *s, resources: {cpu: 1}, simulate: {healthy: false}}}
  - {at: 150, submit: {<<: *s, resources: {cpu: 30}}}
until: 1500
expect:
  - {job: s, since: 1, fewest_ready: 2}
  - {job: s, at: 1400, runs: 3, versions: [1]}
  - {job: t, runs: 0}
---
about: a version that moves to other nodes keeps the old nodes for its rollback
nodes: [{name: a, resources: {cpu: 2}, labels: {z: a}}, {name: b, resources: {cpu: 2}, labels: {z: b}}]
timeline:
  - {at: 0, submit: &s {name: s, type: service, instances: 2, require: {z: [a]}, resources: {cpu: 1}}}
  - {at: 5, submit: {name: t, preemptible: false, require: {z: [a]}, resources: {cpu: 1}}}
  - {at: 100, submit: {<<: *s, require: {z: [b]}, simulate: {healthy: false}}}
until: 1000
expect:
  - {job: s, at: 900, runs: 2, nodes: [a], versions: [1]}
  - {job: t, runs: 0}
---
about: max_surge with room for one successor only still never drops an instance
nodes: [{name: h, resources: {cpu: 5}}]
timeline:
  - {at: 0, submit: &s {name: s, type: service, instances: 4, max_surge: 3, resources: {cpu: 1}, simulate: {ready_after: 10}}}
  - {at: 100, submit: {<<: *s, env: {V: "2"}}}
  - {at: 101, submit: {name: t, instances: 3, preemptible: false, resources: {cpu: 1}}}
until: 1000
expect:
  - {job: s, since: 10, fewest_ready: 4}
  - {job: s, at: 200, runs: 4, versions: [2]}
  - {at: 200, running: {t: 1}}
---
about: a stalled update goes on when the pool's limit is raised
nodes: [{name: h, resources: {cpu: 8}}]
pools: [{name: /p, limit: {cpu: 2}}]
timeline:
  - {at: 0, submit: &s {name: s, pool: /p, type: service, instances: 2, resources: {cpu: 1}}}
  - {at: 100, submit: {<<: *s, resources: {cpu: 2}}}
  - {at: 200, pool: {name: /p, limit: {cpu: 4}}}
until: 1000
expect:
  - {job: s, at: 201, runs: 2, versions: [2]}
---
about: a service that a daemon evicts during its update does not take the room back
nodes: [{name: host, resources: {cpu: 4}}]
timeline:
  - {at: 0, submit: &api {name: api, type: service, preemptible: true, max_surge: 0, resources: {cpu: 2}}}
  - {at: 100, submit: {<<: *api, env: {V: "2"}, simulate: {ready_after: 200}}}
  - {at: 110, submit: {name: logs, type: daemon, resources: {cpu: 3}}}
until: 1000
expect:
  - {job: logs, started: 110}
  - {job: api, preempted: 1}

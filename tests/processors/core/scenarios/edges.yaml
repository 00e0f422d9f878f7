about: a gang ends when its leading group does
nodes: [{name: host, resources: {cpu: 4}}]
timeline:
  - at: 0
    submit:
      name: tf
      gang: true
      groups:
        - {name: ps, instances: 1, resources: {cpu: 1}}
        - {name: worker, instances: 2, leads: true, resources: {cpu: 1}, simulate: {duration: 10}}
expect:
  - {job: tf, state: succeeded, finished: 10, succeeded: 2, stopped: 1}
---
about: parallelism caps how many instances run at once
nodes: [{name: host, resources: {cpu: 8}}]
timeline:
  - {at: 0, submit: {name: a, instances: 6, parallelism: 2, resources: {cpu: 1}, simulate: {duration: 10}}}
expect:
  - {at: 5, running: {a: 2}}
  - {job: a, finished: 30}
---
about: a job may choose to fail when it is evicted
settings: {preempt_after: 0}
nodes: [{name: host, resources: {cpu: 2}}]
timeline:
  - {at: 0, submit: {name: brittle, instances: 2, on_preempt: fail, resources: {cpu: 1}}}
  - {at: 10, submit: {name: urgent, priority: 1, resources: {cpu: 1}, simulate: {duration: 5}}}
expect:
  - {job: brittle, state: failed, finished: 10, preempted: 1, stopped: 1}
---
about: nobody is evicted while preemption is paused
settings: {preempt_after: 0, preemption: false}
nodes: [{name: host, resources: {cpu: 1}}]
timeline:
  - {at: 0, submit: {name: low, resources: {cpu: 1}}}
  - {at: 10, submit: {name: high, priority: 1, resources: {cpu: 1}}}
  - {at: 100, configure: {preemption: true}}
expect:
  - {job: high, started: 100}
---
about: dedicated nodes take only the jobs that tolerate them
nodes: [{name: special, resources: {cpu: 4}, taints: {team: ml}}, {name: plain, resources: {cpu: 1}}]
timeline:
  - {at: 0, submit: {name: other, instances: 3, tolerations: {team: web}, resources: {cpu: 1}}}
  - {at: 0, submit: {name: ml, instances: 3, tolerations: {team: ml}, resources: {cpu: 1}}}
expect:
  - {job: other, nodes: [plain], runs: 1}
  - {job: ml, nodes: [special], runs: 3}
---
about: a job goes near or away from another, and that one keeps away too
nodes:
  - {name: a, count: 2, resources: {cpu: 2}, labels: {rack: r1}}
  - {name: b, resources: {cpu: 8}, labels: {rack: r2}}
timeline:
  - {at: 0, submit: {name: near, instances: 4, affinity: {job: db, topology: rack}, resources: {cpu: 1}}}
  - {at: 5, submit: {name: db, require: {rack: r1}, resources: {cpu: 1}}}
  - {at: 6, submit: {name: away, anti_affinity: {job: db, topology: rack}, resources: {cpu: 1}}}
  - {at: 7, submit: {name: shy, anti_affinity: noisy, resources: {cpu: 1}, simulate: {duration: 10}}}
  - {at: 8, submit: {name: noisy, resources: {cpu: 1}}}
expect:
  - {job: near, started: 5, nodes: [a-0, a-1], runs: 3}
  - {job: away, nodes: [b]}
  - {job: noisy, started: 17}
---
about: a reservation is won back under a parent's limit, though the cluster has room
nodes: [{name: host, resources: {cpu: 100}}]
pools: [{name: /org, limit: {cpu: 10}}, {name: /org/a, reservation: {cpu: 6}}, {name: /org/b}]
timeline:
  - {at: 0, submit: {name: b, pool: /org/b, instances: 10, resources: {cpu: 1}}}
  - {at: 10, submit: {name: a, pool: /org/a, instances: 6, resources: {cpu: 1}}}
expect:
  - {at: 40, running: {a: 6, b: 4}}
---
about: a parent's reservation is won back for a child that has none
settings: {preempt_after: 0}
nodes: [{name: host, resources: {cpu: 8}}]
pools: [{name: /org, reservation: {cpu: 2}, share: 0}, {name: /org/team}]
timeline:
  - {at: 0, submit: {name: guest, gang: true, instances: 8, resources: {cpu: 1}}}
  - {at: 10, submit: {name: owner, pool: /org/team, resources: {cpu: 2}}}
expect:
  - {job: owner, started: 10}
---
about: a share alone does not evict a gang that would leave its pool below its entitlement
settings: {preempt_after: 0}
nodes: [{name: host, resources: {cpu: 8}}]
pools: [{name: /a}]
timeline:
  - {at: 0, submit: {name: guest, gang: true, instances: 8, resources: {cpu: 1}}}
  - {at: 10, submit: {name: other, pool: /a, resources: {cpu: 2}}}
expect:
  - {preemptions: 0}
---
about: one large victim is preferred to several small ones
settings: {preempt_after: 0}
nodes: [{name: host, resources: {cpu: 8}}]
timeline:
  - {at: 0, submit: {name: large, resources: {cpu: 4}}}
  - {at: 50, submit: {name: small, instances: 4, resources: {cpu: 1}}}
  - {at: 60, submit: {name: urgent, priority: 1, resources: {cpu: 4}}}
expect:
  - {at: 60, running: {large: 0, small: 4, urgent: 1}}
---
about: small jobs cannot starve a large one of its pool's limit
nodes: [{name: host, resources: {cpu: 100}}]
pools: [{name: /a, limit: {cpu: 4}}]
timeline:
  - {at: 0, submit: {name: seed, pool: /a, instances: 2, resources: {cpu: 1}, simulate: {duration: 35}}}
  - {at: 1, submit: {name: large, pool: /a, resources: {cpu: 4}, simulate: {duration: 10}}}
  - {at: 2, submit: {name: stream, pool: /a, instances: 200, resources: {cpu: 1}, simulate: {duration: 70}}}
expect:
  - {job: large, started: {min: 301, max: 371}}
---
about: a hold behind an endless task lapses after an hour, and others get the room
nodes: [{name: host, resources: {cpu: 4}}]
timeline:
  - {at: 0, submit: {name: endless, resources: {cpu: 1}}}
  - {at: 0, submit: {name: large, resources: {cpu: 4}}}
  - {at: 0, submit: {name: larger, resources: {cpu: 3.5}}}
  - {at: 400, submit: {name: small, resources: {cpu: 1}, simulate: {duration: 10}}}
expect:
  - {job: small, started: 3900}
  - {job: large, state: pending}
---
about: a long job may take what a hold will leave over
nodes: [{name: host, count: 5, resources: {cpu: 1}}]
timeline:
  - {at: 0, submit: {name: first, instances: 3, time_limit: 100, resources: {cpu: 1}, simulate: {duration: 100}}}
  - {at: 10, submit: {name: gang, gang: true, instances: 4, resources: {cpu: 1}, simulate: {duration: 50}}}
  - {at: 20, submit: {name: long, instances: 2, resources: {cpu: 1}, simulate: {duration: 500}}}
expect:
  - {at: 20, running: {long: 1}}
  - {job: gang, started: 100}
---
about: shortest goes by time limit, and fair by who has had least
nodes: [{name: s, resources: {cpu: 1}, labels: {for: s}}, {name: f, resources: {cpu: 1}, labels: {for: f}}]
pools: [{name: /s, order: shortest}, {name: /f, order: fair}]
timeline:
  - {at: 0, submit: {name: slow, pool: /s, require: {for: s}, time_limit: 90, resources: {cpu: 1}, simulate: {duration: 10}}}
  - {at: 0, submit: {name: quick, pool: /s, require: {for: s}, time_limit: 20, resources: {cpu: 1}, simulate: {duration: 10}}}
  - {at: 0, submit: {name: u1, owner: u, pool: /f, require: {for: f}, resources: {cpu: 1}, simulate: {duration: 10}}}
  - {at: 1, submit: {name: u2, owner: u, pool: /f, require: {for: f}, resources: {cpu: 1}, simulate: {duration: 10}}}
  - {at: 2, submit: {name: v1, owner: v, pool: /f, require: {for: f}, resources: {cpu: 1}, simulate: {duration: 10}}}
expect:
  - {job: quick, started: 0}
  - {job: v1, started: 10}
---
about: a stopped pool takes no new jobs, and lets its own finish
nodes: [{name: host, resources: {cpu: 1}}]
pools: [{name: /a/b}]
timeline:
  - {at: 0, submit: {name: early, pool: /a/b, instances: 2, resources: {cpu: 1}, simulate: {duration: 10}}}
  - {at: 5, pool: {name: /a, stopped: true}}
  - {at: 6, submit: {name: late, pool: /a/b, resources: {cpu: 1}}}
expect:
  - {job: early, state: succeeded}
  - {job: late, state: rejected}
---
about: a service keeps its room through an update, though batch work waits for it
nodes: [{name: host, resources: {cpu: 2}}]
timeline:
  - {at: 0, submit: {name: web, type: service, instances: 2, resources: {cpu: 1}, simulate: {ready_after: 5}}}
  - {at: 10, submit: {name: bulk, priority: 9, instances: 5, resources: {cpu: 1}}}
  - {at: 20, submit: {name: web, type: service, instances: 2, env: {V: "2"}, resources: {cpu: 1}, simulate: {ready_after: 5}}}
expect:
  - {job: web, at: 25, versions: [2], runs: 2}
  - {job: bulk, runs: 0}
---
about: a stateful instance keeps its room while it backs off
nodes: [{name: host, resources: {cpu: 1}}]
timeline:
  - {at: 0, submit: {name: db, type: stateful, resources: {cpu: 1}, simulate: {duration: 10, fail_attempts: 100}}}
  - {at: 5, submit: {name: bulk, priority: 9, resources: {cpu: 1}}}
until: 30
expect:
  - {job: db, runs: 3}
  - {job: bulk, runs: 0}
---
about: when many nodes fall silent at once their work is left alone for a while
settings: {brake_for: 100}
nodes: [{name: old, count: 4, resources: {cpu: 1}}]
timeline:
  - {at: 0, submit: {name: a, instances: 4, resources: {cpu: 1}}}
  - {at: 5, add_node: {name: new, resources: {cpu: 4}}}
  - {at: 10, fail_node: old-0}
  - {at: 11, fail_node: old-1}
  - {at: 12, fail_node: old-2}
expect:
  - {at: 50, running: {a: 3}}
  - {at: 112, running: {a: 4}}
---
about: a job that would rather wait is not replaced while its node is lost
nodes: [{name: a, resources: {cpu: 1}}]
timeline:
  - {at: 0, submit: {name: j, on_lost: wait, resources: {cpu: 1}, simulate: {duration: 100}}}
  - {at: 5, add_node: {name: b, resources: {cpu: 1}}}
  - {at: 10, fail_node: a}
  - {at: 500, recover_node: a}
expect:
  - {job: j, finished: 600, runs: 2}
---
about: a spot node's batch work is stopped when its notice ends
nodes: [{name: spot, resources: {cpu: 1}}]
timeline:
  - {at: 0, submit: {name: j, resources: {cpu: 1}, simulate: {duration: 500}}}
  - {at: 5, add_node: {name: base, resources: {cpu: 1}}}
  - {at: 10, reclaim_node: {node: spot, notice: 120}}
expect:
  - {job: j, stopped: 1, finished: 630}
---
about: revocable work gives up a GPU at once, and keeps to its slack limit
nodes: [{name: host, resources: {cpu: 8, gpu: 2}}]
pools: [{name: /spare, slack_limit: {cpu: 3}}]
timeline:
  - {at: 0, submit: {name: cards, revocable: true, instances: 2, resources: {gpu: 1}}}
  - {at: 0, submit: {name: cores, pool: /spare, revocable: true, instances: 9, resources: {cpu: 1}}}
  - {at: 10, submit: {name: firm, resources: {gpu: 1}}}
expect:
  - {at: 10, running: {cards: 1, cores: 3, firm: 1}}
---
about: training and batch work in two pools split the GPUs without an eviction
nodes: [{name: host, resources: {gpu: 8}}]
pools: [{name: /a}, {name: /b}]
timeline:
  - {at: 0, submit: {name: bulk, pool: /a, instances: 20, resources: {gpu: 1}}}
  - {at: 0, submit: {name: net, type: training, pool: /b, max_instances: 8, resources: {gpu: 1}, training: {work: 9000}}}
until: 100
expect:
  - {at: 0, running: {bulk: 4, net: 4}}
  - {preemptions: 0}
---
about: two training pools come to share by claims
nodes: [{name: host, resources: {gpu: 8}}]
pools: [{name: /a}, {name: /b}]
timeline:
  - {at: 0, submit: {name: a, type: training, pool: /a, max_instances: 8, resources: {gpu: 1}, training: {work: 9000}}}
  - {at: 10, submit: {name: b, type: training, pool: /b, max_instances: 8, resources: {gpu: 1}, training: {work: 9000}}}
until: 200
expect:
  - {at: 39, running: {a: 8, b: 0}}
  - {at: 40, running: {a: 4, b: 4}}
---
about: a newcomer does not disturb a small training job on a roomy node
nodes: [{name: host, resources: {cpu: 4}}]
timeline:
  - {at: 0, submit: {name: a, type: training, instances: 2, resources: {cpu: 0.1}, training: {work: 9000}}}
  - {at: 10, submit: {name: b, type: training, instances: 2, resources: {cpu: 0.1}, training: {work: 9000}}}
until: 100
expect:
  - {job: a, runs: 2}
  - {job: b, runs: 2}
---
about: retries back off from a second, doubling, after time limits too
nodes: [{name: h, resources: {cpu: 1}}]
timeline:
  - {at: 0, submit: {name: j, time_limit: 10, retries: 3, resources: {cpu: 1}}}
expect:
  - {job: j, state: failed, finished: 47, failed: 4}
---
about: a job that fits no node earns its pool no entitlement
nodes: [{name: h, resources: {cpu: 8}}]
pools: [{name: /a}, {name: /b}, {name: /c}]
timeline:
  - {at: 0, submit: {name: a, pool: /a, instances: 8, resources: {cpu: 1}}}
  - {at: 0, submit: {name: b, pool: /b, instances: 8, resources: {cpu: 1}}}
  - {at: 0, submit: {name: huge, pool: /c, resources: {cpu: 9}}}
  - {at: 10, submit: {name: more, pool: /c, instances: 2, resources: {cpu: 1}}}
until: 100
expect:
  - {at: 40, running: {a: 3, b: 3, more: 2}}
---
about: a job that asks for nothing runs on a full node
nodes: [{name: h, resources: {cpu: 1}}]
timeline:
  - {at: 0, submit: {name: full, resources: {cpu: 1}}}
  - {at: 1, submit: {name: free, instances: 3, simulate: {duration: 5}}}
until: 100
expect:
  - {job: free, finished: 6}
---
about: a job submitted and cancelled in one instant never runs
nodes: [{name: h, resources: {cpu: 1}}]
timeline:
  - {at: 0, submit: {name: a, resources: {cpu: 1}}}
  - {at: 0, submit: {name: b, after: [a], resources: {cpu: 1}}}
  - {at: 0, cancel: a}
expect:
  - {job: a, state: cancelled, runs: 0}
  - {job: b, state: cancelled}
---
about: a node that fails and recovers in one instant loses its runs
nodes: [{name: h, resources: {cpu: 1}}]
timeline:
  - {at: 0, submit: {name: a, resources: {cpu: 1}, simulate: {duration: 50}}}
  - {at: 10, fail_node: h}
  - {at: 10, recover_node: h}
expect:
  - {job: a, lost: 1, finished: 60}
---
about: a lower reservation on a parent is refused, and changes nothing
nodes: [{name: h, resources: {cpu: 8}}]
pools: [{name: /o/a, reservation: {cpu: 4}}]
timeline:
  - {at: 0, pool: {name: /o, reservation: {cpu: 2}}}
  - {at: 1, submit: {name: firm, instances: 8, preemptible: false, resources: {cpu: 1}}}
  - {at: 1, submit: {name: parent, pool: /o, resources: {cpu: 1}}}
until: 10
expect:
  - {at: 1, running: {firm: 4}}
  - {job: parent, state: rejected}
---
about: a job that has waited a day goes first under shortest
nodes: [{name: h, resources: {cpu: 1}}]
pools: [{name: /s, order: shortest}]
timeline:
  - {at: 0, submit: {name: seed, pool: /s, resources: {cpu: 1}, simulate: {duration: 90000}}}
  - {at: 1, submit: {name: long, pool: /s, time_limit: 900, resources: {cpu: 1}, simulate: {duration: 10}}}
  - {at: 80000, submit: {name: quick, pool: /s, time_limit: 20, resources: {cpu: 1}, simulate: {duration: 10}}}
expect:
  - {job: long, started: 90000}
---
about: only the instance whose rack has room moves
nodes: [{name: a, resources: {cpu: 1}, labels: {rack: r1}}, {name: b, resources: {cpu: 1}, labels: {rack: r2}}]
timeline:
  - {at: 0, submit: {name: web, type: service, instances: 2, max_per: {rack: 1}, resources: {cpu: 1}}}
  - {at: 5, add_node: {name: c, resources: {cpu: 1}, labels: {rack: r1}}}
  - {at: 10, drain_node: a}
  - {at: 10, drain_node: b}
until: 100
expect:
  - {job: web, at: 10, nodes: [b, c]}
  - {job: web, since: 1, fewest_ready: 2}
---
about: an unlent reservation of a parent is open to its children
nodes: [{name: h, resources: {cpu: 8}}]
pools: [{name: /o, reservation: {cpu: 4}, lend: false}, {name: /o/x}]
timeline:
  - {at: 0, submit: {name: guest, instances: 9, resources: {cpu: 1}}}
  - {at: 1, submit: {name: x, pool: /o/x, instances: 9, resources: {cpu: 1}}}
until: 100
expect:
  - {at: 1, running: {guest: 4, x: 4}}

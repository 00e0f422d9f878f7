about: a gang combines priority on one node with reclaim on another
nodes: [{name: host, count: 2, resources: {cpu: 4}}]
pools: [{name: /owner, reservation: {cpu: 8}}, {name: /guest}]
timeline:
  - {at: 0, submit: {name: low, pool: /owner, resources: {cpu: 4}}}
  - {at: 0, submit: {name: borrower, pool: /guest, resources: {cpu: 4}}}
  - {at: 10, submit: {name: ring, pool: /owner, priority: 5, gang: true, instances: 2, resources: {cpu: 3}}}
until: 1000
expect:
  - {job: ring, started: 40}
  - {preemptions: 2}
---
about: priority for GPUs combines with reclaim for memory
nodes: [{name: box, resources: {memory: 32Gi, gpu: 2}}]
pools: [{name: /owner, reservation: {memory: 32Gi, gpu: 2}}, {name: /guest}]
timeline:
  - {at: 0, submit: {name: low, pool: /owner, resources: {memory: 2Gi, gpu: 2}}}
  - {at: 0, submit: {name: borrower, pool: /guest, resources: {memory: 24Gi}}}
  - {at: 10, submit: {name: high, pool: /owner, priority: 5, resources: {memory: 16Gi, gpu: 1}}}
until: 1000
expect:
  - {job: high, started: 40}
  - {preemptions: 2}
---
about: priority and reclaim together take nothing from a pool that is within its reservation
nodes: [{name: host, resources: {cpu: 8}}]
pools: [{name: /owner, reservation: {cpu: 4}}, {name: /peer, reservation: {cpu: 4}}]
timeline:
  - {at: 0, submit: {name: low, pool: /owner, resources: {cpu: 4}}}
  - {at: 0, submit: {name: neighbour, pool: /peer, resources: {cpu: 4}}}
  - {at: 10, submit: {name: high, pool: /owner, priority: 5, resources: {cpu: 6}}}
until: 1000
expect:
  - {job: high, runs: 0}
  - {preemptions: 0}
---
about: a job evicts a lower priority whose own anti-affinity keeps it out of a rack
nodes: [{name: host, count: 2, resources: {cpu: 8}, labels: {rack: r1}}]
timeline:
  - {at: 0, submit: {name: gate, resources: {cpu: 1}, simulate: {duration: 50}}}
  - {at: 0, submit: {name: urgent, priority: 5, after: [gate], resources: {cpu: 1}}}
  - {at: 1, submit: {name: loner, instances: 2, max_per: {node: 1}, anti_affinity: [{job: urgent, topology: rack}], resources: {cpu: 1}}}
  - {at: 1, submit: {name: bystander, resources: {cpu: 1}}}
until: 1000
expect:
  - {job: urgent, started: {min: 50, max: 80}}
  - {job: loner, preempted: 2}
  - {job: bystander, preempted: 0}
---
about: anti-affinity evicts no equal priority, and nothing that is not preemptible
nodes: [{name: host, count: 2, resources: {cpu: 8}}]
timeline:
  - {at: 0, submit: {name: equal, priority: 5, require: {node: [host-0]}, resources: {cpu: 1}}}
  - {at: 0, submit: {name: low, require: {node: [host-0]}, resources: {cpu: 1}}}
  - {at: 0, submit: {name: fixed, preemptible: false, require: {node: [host-1]}, resources: {cpu: 1}}}
  - {at: 10, submit: {name: urgent, priority: 5, anti_affinity: [equal, low, fixed], resources: {cpu: 1}}}
until: 1000
expect:
  - {job: urgent, runs: 0}
  - {preemptions: 0}
---
about: a victim that must go for anti-affinity also counts for the room that it frees
nodes: [{name: host, resources: {cpu: 6}}]
timeline:
  - {at: 0, submit: {name: noisy, priority: 1, resources: {cpu: 3}}}
  - {at: 0, submit: {name: cheap, resources: {cpu: 3}}}
  - {at: 10, submit: {name: urgent, priority: 5, anti_affinity: [noisy], resources: {cpu: 3}}}
until: 60
expect:
  - {job: urgent, started: 40}
  - {job: cheap, preempted: 0}
---
about: a job of several instances spares the small task when the gang that it must evict frees enough
nodes: [{name: box, resources: {gpu: 5}}]
timeline:
  - {at: 0, submit: {name: ring, priority: 1, gang: true, instances: 2, resources: {gpu: 2}}}
  - {at: 0, submit: {name: notebook, resources: {gpu: 1}}}
  - {at: 10, submit: {name: urgent, priority: 5, instances: 3, resources: {gpu: 1}}}
until: 60
expect:
  - {at: 41, running: {urgent: 3, ring: 0}}
  - {job: notebook, preempted: 0}
---
about: a whole GPU is freed by evicting the sharers of one device only
nodes: [{name: box, resources: {gpu: 2}}]
timeline:
  - {at: 0, submit: {name: halves, instances: 2, resources: {gpu: 0.5}}}
  - {at: 1, submit: {name: quarter, resources: {gpu: 0.25}}}
  - {at: 2, submit: {name: fixed, preemptible: false, resources: {gpu: 0.75}}}
  - {at: 10, submit: {name: urgent, priority: 5, resources: {gpu: 1}}}
until: 60
expect:
  - {job: urgent, started: 40}
  - {job: halves, preempted: 2}
  - {job: quarter, preempted: 0}
---
about: a job within its pool's reservation evicts the borrower that repels it
nodes: [{name: host, resources: {cpu: 8}}]
pools: [{name: /owner, reservation: {cpu: 8}}, {name: /guest}]
timeline:
  - {at: 0, submit: {name: noisy, pool: /guest, resources: {cpu: 1}}}
  - {at: 10, submit: {name: quiet, pool: /owner, anti_affinity: [noisy], resources: {cpu: 1}}}
until: 1000
expect:
  - {job: quiet, started: 40, preempted: 0}
  - {preemptions: 1}
---
about: anti-affinity gives no right against another pool without a reservation
nodes: [{name: host, resources: {cpu: 8}}]
pools: [{name: /a}, {name: /b}]
timeline:
  - {at: 0, submit: {name: noisy, pool: /b, resources: {cpu: 1}}}
  - {at: 10, submit: {name: quiet, pool: /a, priority: 9, anti_affinity: [noisy], resources: {cpu: 1}}}
until: 1000
expect:
  - {preemptions: 0}
---
about: revocable work that repels a job makes way at once
nodes: [{name: host, resources: {cpu: 8}}]
timeline:
  - {at: 0, submit: {name: scavenger, revocable: true, resources: {cpu: 1}}}
  - {at: 10, submit: {name: quiet, anti_affinity: [scavenger], resources: {cpu: 1}}}
until: 1000
expect:
  - {job: quiet, started: 10}
  - {at: 999, running: {scavenger: 0}}
---
about: a job does not evict the job that it must be near
nodes: [{name: host, resources: {cpu: 6}}]
timeline:
  - {at: 0, submit: {name: cache, resources: {cpu: 3}}}
  - {at: 0, submit: {name: other, priority: 1, resources: {cpu: 3}}}
  - {at: 10, submit: {name: reader, priority: 5, affinity: [cache], resources: {cpu: 3}}}
until: 60
expect:
  - {job: reader, started: 40}
  - {job: cache, preempted: 0}
---
about: lower priorities elsewhere do not use up a reservation, and are not evicted where that would not help
nodes: [{name: plain, resources: {cpu: 4}}, {name: fast, resources: {cpu: 4}, labels: {disk: ssd}}]
pools: [{name: /owner, reservation: {cpu: 4}}, {name: /guest}]
timeline:
  - {at: 0, submit: {name: low, pool: /owner, avoid: {disk: [ssd]}, resources: {cpu: 4}}}
  - {at: 1, submit: {name: borrower, pool: /guest, resources: {cpu: 4}}}
  - {at: 10, submit: {name: high, pool: /owner, priority: 5, require: {disk: [ssd]}, resources: {cpu: 4}}}
until: 1000
expect:
  - {job: high, started: 40}
  - {at: 999, running: {high: 1, borrower: 0, low: 1}}
  - {preemptions: 1}
---
about: a job takes all that lower priorities of its pool hold on a node before it reclaims the rest
nodes: [{name: host, resources: {cpu: 12}}]
pools: [{name: /owner, reservation: {cpu: 6}}, {name: /guest}]
timeline:
  - {at: 0, submit: {name: low, pool: /owner, priority: 1, instances: 4, resources: {cpu: 1}}}
  - {at: 1, submit: {name: borrower, pool: /guest, instances: 8, resources: {cpu: 1}}}
  - {at: 10, submit: {name: high, pool: /owner, priority: 5, resources: {cpu: 6}}}
until: 60
expect:
  - {at: 41, running: {high: 1, borrower: 6, low: 0}}
  - {preemptions: 6}
---
about: a stateful victim of a higher priority in another pool does not take its room back from a stateful preemptor
nodes: [{name: host, resources: {cpu: 4}}]
pools: [{name: /owner, reservation: {cpu: 4}}, {name: /guest}]
timeline:
  - {at: 0, submit: {name: db, type: stateful, pool: /owner, resources: {cpu: 4}}}
  - {at: 10, scale: {job: db, instances: 0}}
  - {at: 20, submit: {name: cache, type: stateful, pool: /guest, priority: 9, preemptible: true, resources: {cpu: 4}}}
  - {at: 30, scale: {job: db, instances: 1}}
until: 1000
expect:
  - {at: 61, running: {db: 1, cache: 0}}
  - {preemptions: 1}
---
about: a preemption may rest on a reservation for cores and a share for memory
nodes: [{name: h, resources: {cpu: 8, memory: 8Gi}}]
pools: [{name: /a, reservation: {cpu: 4}}]
timeline:
  - {at: 0, submit: {name: guest, instances: 8, resources: {cpu: 1, memory: 1Gi}}}
  - {at: 10, submit: {name: owner, pool: /a, resources: {cpu: 2, memory: 2Gi}}}
until: 100
expect:
  - {job: owner, started: 40}
  - {preemptions: 2}
---
about: a preemption ignores the resources that the preemptor does not lack
nodes: [{name: h, resources: {cpu: 64, memory: 64Gi, gpu: 4}}]
pools: [{name: /a, reservation: {gpu: 2}}]
timeline:
  - {at: 0, submit: {name: guest, instances: 4, resources: {cpu: 1, memory: 1Gi, gpu: 1}}}
  - {at: 10, submit: {name: owner, pool: /a, resources: {cpu: 40, memory: 40Gi, gpu: 2}}}
until: 100
expect:
  - {job: owner, started: 40}
  - {preemptions: 2}
---
about: a reserved GPU is won by clearing one device of fractions
nodes: [{name: h, resources: {gpu: 2}}]
pools: [{name: /a, reservation: {gpu: 1}}]
timeline:
  - {at: 0, submit: {name: guest, instances: 8, resources: {gpu: 0.25}}}
  - {at: 10, submit: {name: owner, pool: /a, resources: {gpu: 1}}}
until: 100
expect:
  - {job: owner, started: 40}
  - {preemptions: 4}
---
about: a preemption for a fraction evicts on one device only
nodes: [{name: h, resources: {gpu: 2}}]
timeline:
  - {at: 0, submit: {name: guest, instances: 8, resources: {gpu: 0.25}}}
  - {at: 10, submit: {name: owner, priority: 1, resources: {gpu: 0.5}}}
until: 100
expect:
  - {job: owner, started: 40}
  - {preemptions: 2}
---
about: a share of less than a device evicts nobody
nodes: [{name: h, resources: {gpu: 1}}]
pools: [{name: /a}]
timeline:
  - {at: 0, submit: {name: guest, instances: 4, resources: {gpu: 0.25}}}
  - {at: 10, submit: {name: other, pool: /a, resources: {gpu: 0.25}}}
until: 100
expect:
  - {preemptions: 0}
---
about: a reservation of half a device is won back
nodes: [{name: h, resources: {gpu: 1}}]
pools: [{name: /a, reservation: {gpu: 0.5}}]
timeline:
  - {at: 0, submit: {name: guest, instances: 4, resources: {gpu: 0.25}}}
  - {at: 10, submit: {name: owner, pool: /a, instances: 4, resources: {gpu: 0.25}}}
until: 100
expect:
  - {at: 40, running: {guest: 2, owner: 2}}
---
about: a preemption reaches only as far as the reservation
nodes: [{name: h, resources: {cpu: 8}}]
pools: [{name: /a, reservation: {cpu: 3}, share: 0}]
timeline:
  - {at: 0, submit: {name: guest, instances: 8, resources: {cpu: 1}}}
  - {at: 10, submit: {name: owner, pool: /a, instances: 8, resources: {cpu: 1}}}
until: 100
expect:
  - {at: 99, running: {guest: 5, owner: 3}}
  - {preemptions: 3}
---
about: shares are won back by weight, through the hierarchy
nodes: [{name: h, resources: {cpu: 12}}]
pools: [{name: /a}, {name: /b, share: 2}, {name: /b/x}, {name: /b/y, share: 3}]
timeline:
  - {at: 0, submit: {name: a, pool: /a, instances: 12, resources: {cpu: 1}}}
  - {at: 10, submit: {name: x, pool: /b/x, instances: 12, resources: {cpu: 1}}}
  - {at: 10, submit: {name: y, pool: /b/y, instances: 12, resources: {cpu: 1}}}
until: 100
expect:
  - {at: 40, running: {a: 4, x: 2, y: 6}}
  - {preemptions: 8}
---
about: a reservation evicts a whole gang across nodes
nodes: [{name: h, count: 2, resources: {cpu: 4}}]
pools: [{name: /a, reservation: {cpu: 1}}]
timeline:
  - {at: 0, submit: {name: gang, instances: 2, gang: true, resources: {cpu: 4}, simulate: {duration: 100}}}
  - {at: 10, submit: {name: owner, pool: /a, resources: {cpu: 1}, simulate: {duration: 20}}}
expect:
  - {job: owner, started: 40}
  - {job: gang, finished: 160}
---
about: a gang preempts on several nodes, or on none
nodes: [{name: h, count: 3, resources: {cpu: 2}}]
timeline:
  - {at: 0, submit: {name: web, type: service, instances: 2, max_per: {node: 1}, resources: {cpu: 1}}}
  - {at: 0, submit: {name: low, instances: 4, resources: {cpu: 1}}}
  - {at: 10, submit: {name: gang, instances: 2, gang: true, priority: 1, resources: {cpu: 2}}}
until: 100
expect:
  - {preemptions: 0}
---
about: a gang preempts within one rack
nodes:
  - {name: a, count: 2, resources: {cpu: 2}, labels: {rack: a}}
  - {name: b, count: 2, resources: {cpu: 2}, labels: {rack: b}}
timeline:
  - {at: 0, submit: {name: web, type: service, require: {rack: a}, resources: {cpu: 1}}}
  - {at: 0, submit: {name: low, instances: 7, resources: {cpu: 1}}}
  - {at: 10, submit: {name: gang, instances: 2, gang: true, priority: 1, within: rack, resources: {cpu: 2}}}
until: 100
expect:
  - {job: gang, started: 40, nodes: [b-0, b-1]}
  - {preemptions: 4}
---
about: a preemption keeps to max_per
nodes: [{name: h, count: 2, resources: {cpu: 4}}]
timeline:
  - {at: 0, submit: {name: low, instances: 8, resources: {cpu: 1}}}
  - {at: 10, submit: {name: high, instances: 4, priority: 1, max_per: {node: 1}, resources: {cpu: 1}}}
until: 100
expect:
  - {at: 99, running: {high: 2, low: 6}}
  - {preemptions: 2}
---
about: priority does not reach into another pool
nodes: [{name: h, resources: {cpu: 4}}]
pools: [{name: /a}, {name: /b}]
timeline:
  - {at: 0, submit: {name: a, pool: /a, instances: 2, resources: {cpu: 1}}}
  - {at: 0, submit: {name: b, pool: /b, instances: 2, resources: {cpu: 1}}}
  - {at: 10, submit: {name: high, pool: /b, instances: 4, priority: 9, resources: {cpu: 1}}}
until: 100
expect:
  - {at: 99, running: {a: 2, b: 0, high: 2}}
---
about: priority makes room under an owner's limit from that owner's work
nodes: [{name: h, resources: {cpu: 16}}]
pools: [{name: /a, user_limit: {cpu: 2}}]
timeline:
  - {at: 0, submit: {name: mine, pool: /a, instances: 2, owner: u, priority: 1, resources: {cpu: 1}}}
  - {at: 0, submit: {name: theirs, pool: /a, instances: 2, owner: v, resources: {cpu: 1}}}
  - {at: 10, submit: {name: high, pool: /a, owner: u, priority: 2, resources: {cpu: 1}}}
until: 100
expect:
  - {at: 40, running: {mine: 1, theirs: 2, high: 1}}
---
about: priority makes room under a limit in fractions
nodes: [{name: h, resources: {gpu: 4}}]
pools: [{name: /a, limit: {gpu: 0.75}}]
timeline:
  - {at: 0, submit: {name: low, pool: /a, instances: 3, resources: {gpu: 0.25}}}
  - {at: 10, submit: {name: high, pool: /a, priority: 1, resources: {gpu: 0.5}}}
until: 100
expect:
  - {at: 40, running: {low: 1, high: 1}}
---
about: priority makes room on a node and under a limit at once
nodes: [{name: h, count: 2, resources: {cpu: 4}}]
pools: [{name: /a, limit: {cpu: 5}}]
timeline:
  - {at: 0, submit: {name: low, pool: /a, instances: 3, require: {node: h-0}, resources: {cpu: 1}}}
  - {at: 0, submit: {name: far, pool: /a, instances: 2, require: {node: h-1}, resources: {cpu: 1}}}
  - {at: 10, submit: {name: high, pool: /a, priority: 1, require: {node: h-0}, resources: {cpu: 4}}}
until: 100
expect:
  - {at: 40, running: {low: 0, far: 1, high: 1}}
---
about: a raised reservation is claimed by the work that has waited
nodes: [{name: h, resources: {cpu: 8}}]
pools: [{name: /a}, {name: /b}]
timeline:
  - {at: 0, submit: {name: a, pool: /a, instances: 8, resources: {cpu: 1}}}
  - {at: 0, submit: {name: b, pool: /b, instances: 8, resources: {cpu: 1}}}
  - {at: 100, pool: {name: /b, reservation: {cpu: 6}, share: 0}}
until: 300
expect:
  - {at: 100, running: {a: 2, b: 6}}
  - {at: 199, running: {a: 2}}
---
about: a reservation is won back after a node is lost
nodes: [{name: h, count: 2, resources: {cpu: 4}}]
pools: [{name: /a, reservation: {cpu: 4}}]
timeline:
  - {at: 0, submit: {name: owner, pool: /a, instances: 4, require: {node: [h-0, h-1]}, resources: {cpu: 1}}}
  - {at: 1, submit: {name: guest, instances: 4, resources: {cpu: 1}}}
  - {at: 50, fail_node: h-0}
until: 200
expect:
  - {at: 80, running: {owner: 4, guest: 0}}
---
about: a service wins its reservation back from batch work
nodes: [{name: h, resources: {cpu: 8}}]
pools: [{name: /a, reservation: {cpu: 4}}]
timeline:
  - {at: 0, submit: {name: guest, instances: 8, resources: {cpu: 1}}}
  - {at: 10, submit: {name: web, pool: /a, type: service, instances: 4, resources: {cpu: 1}}}
until: 100
expect:
  - {at: 40, running: {web: 4, guest: 4}}
---
about: a service does not claim its way into another reservation
nodes: [{name: h, resources: {cpu: 8}}]
pools: [{name: /a, reservation: {cpu: 4}}]
timeline:
  - {at: 0, submit: {name: low, instances: 8, resources: {cpu: 1}}}
  - {at: 10, submit: {name: web, type: service, instances: 8, priority: 1, resources: {cpu: 1}}}
until: 100
expect:
  - {at: 99, running: {web: 4, low: 4}}
  - {preemptions: 4}
---
about: a preemption that is no longer needed evicts nobody
nodes: [{name: h, resources: {cpu: 2}}]
timeline:
  - {at: 0, submit: {name: low, resources: {cpu: 1}}}
  - {at: 0, submit: {name: brief, resources: {cpu: 1}, simulate: {duration: 40}}}
  - {at: 10, submit: {name: high, priority: 1, resources: {cpu: 1}}}
until: 100
expect:
  - {job: high, started: 40}
  - {preemptions: 0}
---
about: now or never counts a preemption that needs no wait
settings: {preempt_after: 0}
nodes: [{name: h, resources: {cpu: 1}}]
timeline:
  - {at: 0, submit: {name: low, resources: {cpu: 1}}}
  - {at: 10, submit: {name: high, priority: 1, queue_timeout: 0, resources: {cpu: 1}, simulate: {duration: 5}}}
  - {at: 11, submit: {name: same, queue_timeout: 0, resources: {cpu: 1}}}
until: 100
expect:
  - {job: high, state: succeeded}
  - {job: same, state: expired, finished: 11}
---
about: a job that waits on another preempts for nothing until it is released
nodes: [{name: h, resources: {cpu: 2}}]
timeline:
  - {at: 0, submit: {name: low, resources: {cpu: 1}}}
  - {at: 0, submit: {name: first, priority: 1, resources: {cpu: 1}, simulate: {duration: 100}}}
  - {at: 0, submit: {name: then, priority: 1, after: [first], resources: {cpu: 2}, simulate: {duration: 5}}}
until: 200
expect:
  - {job: then, started: {min: 100, max: 130}}
  - {at: 99, running: {low: 1}}
---
about: a share is won from a preemptible service within its budget
nodes: [{name: h, resources: {cpu: 4}}]
pools: [{name: /a}, {name: /b}]
timeline:
  - {at: 0, submit: {name: web, pool: /a, type: service, instances: 4, preemptible: true, max_unavailable: 2, resources: {cpu: 1}}}
  - {at: 10, submit: {name: b, pool: /b, instances: 4, resources: {cpu: 1}}}
until: 100
expect:
  - {at: 40, running: {web: 2, b: 2}}
---
about: a reservation is not won from a pool within its own
nodes: [{name: h, resources: {cpu: 8}}]
pools: [{name: /a, reservation: {cpu: 4}}, {name: /c}]
timeline:
  - {at: 0, submit: {name: firm, pool: /c, instances: 4, preemptible: false, resources: {cpu: 1}}}
  - {at: 0, submit: {name: a, pool: /a, instances: 4, resources: {cpu: 1}}}
  - {at: 10, pool: {name: /b, reservation: {cpu: 4}}}
  - {at: 10, submit: {name: b, pool: /b, instances: 4, resources: {cpu: 1}}}
until: 100
expect:
  - {preemptions: 0}
---
about: a reservation is won from a pool above its own, whose parent is within its own
nodes: [{name: h, resources: {cpu: 8}}]
pools: [{name: /o/x}, {name: /o/y, reservation: {cpu: 4}}, {name: /c}]
timeline:
  - {at: 0, submit: {name: firm, pool: /c, instances: 4, preemptible: false, resources: {cpu: 1}}}
  - {at: 0, submit: {name: a, pool: /o/x, instances: 4, resources: {cpu: 1}}}
  - {at: 10, submit: {name: y, pool: /o/y, instances: 4, resources: {cpu: 1}}}
until: 100
expect:
  - {at: 40, running: {y: 4, a: 0}}
---
about: a gang preempts by reservation across two lenders
nodes: [{name: h, count: 2, resources: {cpu: 4}}]
pools: [{name: /a}, {name: /b}, {name: /c, reservation: {cpu: 6}}]
timeline:
  - {at: 0, submit: {name: a, pool: /a, instances: 4, resources: {cpu: 1}}}
  - {at: 0, submit: {name: b, pool: /b, instances: 4, resources: {cpu: 1}}}
  - {at: 10, submit: {name: gang, pool: /c, instances: 6, gang: true, resources: {cpu: 1}}}
until: 100
expect:
  - {at: 40, running: {gang: 6}}
  - {preemptions: 6}
---
about: a gang larger than its entitlement evicts nobody
nodes: [{name: h, resources: {cpu: 8}}]
pools: [{name: /a}, {name: /b}]
timeline:
  - {at: 0, submit: {name: a, pool: /a, instances: 8, resources: {cpu: 1}}}
  - {at: 10, submit: {name: gang, pool: /b, instances: 5, gang: true, resources: {cpu: 1}}}
until: 100
expect:
  - {preemptions: 0}
---
about: a gang counts the room already free toward its preemption
nodes: [{name: h, count: 2, resources: {cpu: 4}}]
pools: [{name: /a}, {name: /b}]
timeline:
  - {at: 0, submit: {name: a, pool: /a, instances: 6, resources: {cpu: 1}}}
  - {at: 10, submit: {name: gang, pool: /b, instances: 4, gang: true, resources: {cpu: 1}}}
until: 100
expect:
  - {at: 40, running: {gang: 4}}
  - {preemptions: 2}
---
about: a share of zero is evicted for any sibling
nodes: [{name: h, resources: {cpu: 4}}]
pools: [{name: /z, share: 0}]
timeline:
  - {at: 0, submit: {name: idle, pool: /z, instances: 4, resources: {cpu: 1}}}
  - {at: 10, submit: {name: a, instances: 4, resources: {cpu: 1}}}
until: 100
expect:
  - {at: 40, running: {a: 4}}
---
about: a pool that stops lending evicts nobody until it has work
nodes: [{name: h, resources: {cpu: 4}}]
pools: [{name: /a, reservation: {cpu: 2}}]
timeline:
  - {at: 0, submit: {name: guest, instances: 9, resources: {cpu: 1}, simulate: {duration: 50}}}
  - {at: 10, pool: {name: /a, reservation: {cpu: 2}, lend: false}}
expect:
  - {at: 49, running: {guest: 4}}
  - {at: 50, running: {guest: 2}}
  - {preemptions: 0}
---
about: an evicted gang goes back ahead of later work
nodes: [{name: h, resources: {cpu: 4}}]
timeline:
  - {at: 0, submit: {name: gang, instances: 4, gang: true, resources: {cpu: 1}, simulate: {duration: 100}}}
  - {at: 1, submit: {name: later, instances: 4, resources: {cpu: 1}, simulate: {duration: 500}}}
  - {at: 10, submit: {name: high, time_limit: 10, priority: 1, resources: {cpu: 1}, simulate: {duration: 10}}}
expect:
  - {job: high, started: 40}
  - {job: gang, finished: 150}
---
about: priority orders the jobs that wait on max_running_jobs, and evicts none
nodes: [{name: h, resources: {cpu: 2}}]
pools: [{name: /a, max_running_jobs: 1}]
timeline:
  - {at: 0, submit: {name: a, pool: /a, resources: {cpu: 1}, simulate: {duration: 50}}}
  - {at: 0, submit: {name: b, pool: /a, priority: 0, resources: {cpu: 1}, simulate: {duration: 10}}}
  - {at: 10, submit: {name: high, pool: /a, priority: 1, resources: {cpu: 1}, simulate: {duration: 10}}}
expect:
  - {job: high, started: 50}
  - {job: b, started: 60}
---
about: the victim for a training job's growth also serves its minimum
nodes: [{name: h, resources: {gpu: 6}}]
timeline:
  - {at: 0, submit: {name: large, resources: {gpu: 4}}}
  - {at: 5, submit: {name: small, resources: {gpu: 2}}}
  - {at: 10, submit: {name: hi, type: training, min_instances: 1, max_instances: 4, resources: {gpu: 1}, priority: 4}}
until: 2000
expect:
  - {job: small, preempted: 0}
---
about: the groups of a job that is no gang share one victim
nodes: [{name: h, resources: {cpu: 6}}]
timeline:
  - {at: 0, submit: {name: large, resources: {cpu: 4}}}
  - {at: 5, submit: {name: small, resources: {cpu: 2}}}
  - {at: 10, submit: {name: hi, priority: 4, groups: [{name: x, resources: {cpu: 2}}, {name: y, resources: {cpu: 2}}]}}
until: 2000
expect:
  - {job: small, preempted: 0}
---
about: like jobs that preempt in one round share one victim
nodes: [{name: h, resources: {cpu: 6}}]
timeline:
  - {at: 0, submit: {name: large, resources: {cpu: 4}}}
  - {at: 5, submit: {name: small, resources: {cpu: 2}}}
  - {at: 10, submit: {name: hi, resources: {cpu: 2}, priority: 4}}
  - {at: 10, submit: {name: hi2, resources: {cpu: 2}, priority: 4}}
until: 2000
expect:
  - {job: small, preempted: 0}
---
about: a job that was just reclaimed from does not combine rules to take its room back
nodes: [{name: h0, resources: {cpu: 8, gpu: 4}, labels: {rack: r0}}, {name: h1, resources: {cpu: 8, gpu: 4}, labels: {rack: r0}}]
pools: [{name: /p/a}, {name: /p/b, reservation: {gpu: 1}}, {name: /c}]
timeline:
  - {at: 50, submit: {name: j1, pool: /p/b, priority: 5, instances: 2, resources: {cpu: 1, gpu: 0.5}}}
  - {at: 100, submit: {name: j2, pool: /p/b, instances: 3, resources: {cpu: 4, gpu: 0.5}, type: stateful, preemptible: true}}
  - {at: 150, submit: {name: j3, type: training, min_instances: 1, max_instances: 4, resources: {cpu: 4, gpu: 1}, pool: /c}}
until: 2000
expect:
  - {preemptions: {max: 4}}
---
about: pools that reserve different resources do not evict each other by anti-affinity
nodes: [{name: h, resources: {cpu: 8, memory: 8Gi}}]
pools: [{name: /a, reservation: {cpu: 4}}, {name: /b, reservation: {memory: 4Gi}}]
timeline:
  - {at: 0, submit: {name: a, pool: /a, anti_affinity: [b], resources: {cpu: 1, memory: 1Gi}}}
  - {at: 1, submit: {name: b, pool: /b, resources: {cpu: 1, memory: 1Gi}}}
until: 2000
expect:
  - {preemptions: {max: 1}}

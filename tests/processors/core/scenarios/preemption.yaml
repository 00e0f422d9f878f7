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

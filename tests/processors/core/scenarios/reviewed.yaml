about: a hold does not keep another pool from its reservation
nodes: [{name: h, resources: {cpu: 8}}]
pools: [{name: /a}, {name: /b, reservation: {cpu: 2}}]
timeline:
  - {at: 0, submit: {name: first, pool: /a, instances: 4, time_limit: 100, preemptible: false, resources: {cpu: 1}, simulate: {duration: 100}}}
  - {at: 1, submit: {name: large, pool: /a, resources: {cpu: 8}, simulate: {duration: 10}}}
  - {at: 10, submit: {name: owner, pool: /b, resources: {cpu: 2}, simulate: {duration: 500}}}
expect:
  - {job: owner, started: 10}
---
about: a hold does not keep a pool from its parent's reservation
nodes: [{name: h, resources: {cpu: 8}}]
pools: [{name: /a}, {name: /b, reservation: {cpu: 2}}, {name: /b/x}]
timeline:
  - {at: 0, submit: {name: first, pool: /a, instances: 4, time_limit: 100, resources: {cpu: 1}, simulate: {duration: 100}}}
  - {at: 1, submit: {name: large, pool: /a, resources: {cpu: 8}, simulate: {duration: 10}}}
  - {at: 10, submit: {name: owner, pool: /b/x, resources: {cpu: 2}, simulate: {duration: 500}}}
expect:
  - {job: owner, started: 10}
---
about: a pool at its entitlement gets no hold while another waits
nodes: [{name: h, resources: {cpu: 8}}]
pools: [{name: /a}, {name: /b}]
timeline:
  - {at: 0, submit: {name: first, pool: /a, instances: 4, time_limit: 100, resources: {cpu: 1}, simulate: {duration: 100}}}
  - {at: 1, submit: {name: large, pool: /a, resources: {cpu: 6}, simulate: {duration: 10}}}
  - {at: 10, submit: {name: other, pool: /b, instances: 4, resources: {cpu: 1}, simulate: {duration: 500}}}
expect:
  - {at: 10, running: {other: 4}}
---
about: a hold leaves a node that begins to drain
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
about: a hold leaves a node that is lost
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
about: a hold passes to a later job of higher priority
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
about: cancelling a holder frees its room at once
nodes: [{name: h, resources: {cpu: 4}}]
timeline:
  - {at: 0, submit: {name: seed, time_limit: 100, resources: {cpu: 2}, simulate: {duration: 100}}}
  - {at: 1, submit: {name: large, resources: {cpu: 4}, simulate: {duration: 10}}}
  - {at: 2, submit: {name: long, resources: {cpu: 1}, simulate: {duration: 500}}}
  - {at: 20, cancel: large}
expect:
  - {job: long, started: 20}
---
about: a holder that expires frees its room at once
nodes: [{name: h, resources: {cpu: 4}}]
timeline:
  - {at: 0, submit: {name: seed, time_limit: 100, resources: {cpu: 2}, simulate: {duration: 100}}}
  - {at: 1, submit: {name: large, queue_timeout: 20, resources: {cpu: 4}, simulate: {duration: 10}}}
  - {at: 2, submit: {name: long, resources: {cpu: 1}, simulate: {duration: 500}}}
expect:
  - {job: long, started: 21}
  - {job: large, state: expired, finished: 21}
---
about: a job that only a service blocks gets no hold
nodes: [{name: h, resources: {cpu: 4}}]
timeline:
  - {at: 0, submit: {name: web, type: service, resources: {cpu: 2}}}
  - {at: 1, submit: {name: large, resources: {cpu: 4}, simulate: {duration: 10}}}
  - {at: 400, submit: {name: long, resources: {cpu: 1}, simulate: {duration: 500}}}
until: 1000
expect:
  - {job: long, started: 400}
---
about: the hold goes to the first blocked job that batch work alone blocks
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
about: a hold keeps GPUs, and leaves the cores that it does not need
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
about: a hold for a fraction keeps its room on one device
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
about: a hold on a named resource is kept
nodes: [{name: h, resources: {cpu: 8, licenses: 4}}]
timeline:
  - {at: 0, submit: {name: seed, time_limit: 100, resources: {licenses: 2}, simulate: {duration: 100}}}
  - {at: 1, submit: {name: large, resources: {licenses: 4}, simulate: {duration: 10}}}
  - {at: 2, submit: {name: long, resources: {licenses: 1}, simulate: {duration: 500}}}
expect:
  - {job: large, started: 100}
---
about: a hold keeps to the rack that its gang needs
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
about: a holder starts early when a node joins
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
about: a service gets a hold too
nodes: [{name: h, resources: {cpu: 4}}]
timeline:
  - {at: 0, submit: {name: seed, time_limit: 100, resources: {cpu: 2}, simulate: {duration: 100}}}
  - {at: 1, submit: {name: web, type: service, resources: {cpu: 4}}}
  - {at: 2, submit: {name: long, resources: {cpu: 1}, simulate: {duration: 500}}}
until: 300
expect:
  - {job: web, started: 100}
---
about: a training job gets a hold for its minimum
nodes: [{name: h, resources: {gpu: 4}}]
timeline:
  - {at: 0, submit: {name: seed, time_limit: 100, resources: {gpu: 2}, simulate: {duration: 100}}}
  - {at: 1, submit: {name: net, instances: 4, type: training, training: {work: 400}, resources: {gpu: 1}}}
  - {at: 2, submit: {name: long, resources: {gpu: 1}, simulate: {duration: 500}}}
expect:
  - {job: net, started: 100, finished: 200}
  - {job: long, started: 200}
---
about: training does not take the GPUs held for a batch job ahead of it
nodes: [{name: h, resources: {gpu: 4}}]
timeline:
  - {at: 0, submit: {name: seed, time_limit: 100, resources: {gpu: 2}, simulate: {duration: 100}}}
  - {at: 1, submit: {name: large, resources: {gpu: 4}, simulate: {duration: 10}}}
  - {at: 2, submit: {name: net, type: training, max_instances: 4, training: {work: 4000}, resources: {gpu: 1}}}
expect:
  - {job: large, started: 100}
---
about: revocable work may use held room, and does not delay the holder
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
about: a claim takes the second node when the first holds nothing evictable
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
about: a claim fails if it does not hold for each resource that is lacking
nodes: [{name: h, resources: {cpu: 8, memory: 8Gi}}]
pools: [{name: /a, reservation: {cpu: 4}}]
timeline:
  - {at: 0, submit: {name: guest, instances: 8, resources: {cpu: 1, memory: 1Gi}}}
  - {at: 10, submit: {name: owner, pool: /a, resources: {cpu: 2, memory: 6Gi}}}
until: 100
expect:
  - {preemptions: 0}
---
about: a claim may rest on a reservation for cores and a share for memory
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
about: a claim ignores the resources that the claimant does not lack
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
about: a claim for a fraction evicts on one device only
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
about: a claim reaches only as far as the reservation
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
about: a gang claims on several nodes, or on none
nodes: [{name: h, count: 3, resources: {cpu: 2}}]
timeline:
  - {at: 0, submit: {name: web, type: service, instances: 2, max_per: {node: 1}, resources: {cpu: 1}}}
  - {at: 0, submit: {name: low, instances: 4, resources: {cpu: 1}}}
  - {at: 10, submit: {name: gang, instances: 2, gang: true, priority: 1, resources: {cpu: 2}}}
until: 100
expect:
  - {preemptions: 0}
---
about: a gang claims within one rack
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
about: a claim keeps to max_per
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
about: a claim that is no longer needed evicts nobody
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
about: now or never counts a claim that needs no wait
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
about: a job that waits on another claims nothing until it is released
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
about: a daemon that waits behind firm work gets the room first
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
about: an update that fits no node rolls back
nodes: [{name: h, count: 2, resources: {cpu: 4}}]
timeline:
  - {at: 0, submit: {name: web, type: service, instances: 2, resources: {cpu: 1}}}
  - {at: 50, submit: {name: web, type: service, instances: 2, resources: {cpu: 8}}}
until: 500
expect:
  - {job: web, since: 1, fewest_ready: 1}
  - {job: web, at: 351, versions: [1], runs: 2}
---
about: a good update replaces a bad one without waiting
nodes: [{name: h, resources: {cpu: 8}}]
timeline:
  - {at: 0, submit: {name: web, type: service, instances: 3, resources: {cpu: 1}}}
  - {at: 50, submit: {name: web, type: service, instances: 3, env: {V: '2'}, resources: {cpu: 1}, simulate: {healthy: false}}}
  - {at: 60, submit: {name: web, type: service, instances: 3, env: {V: '3'}, resources: {cpu: 1}, simulate: {ready_after: 10}}}
until: 500
expect:
  - {job: web, since: 1, fewest_ready: 2}
  - {job: web, at: 80, versions: [3], runs: 3}
  - {job: web, at: 499, versions: [3]}
---
about: a lost instance counts against the budget of an update
nodes: [{name: h, count: 3, resources: {cpu: 1}}]
timeline:
  - {at: 0, submit: {name: web, type: service, instances: 3, resources: {cpu: 1}}}
  - {at: 10, fail_node: h-0}
  - {at: 20, submit: {name: web, type: service, instances: 3, env: {V: '2'}, resources: {cpu: 1}}}
  - {at: 100, recover_node: h-0}
until: 500
expect:
  - {job: web, since: 1, fewest_ready: 2}
  - {job: web, at: 101, versions: [2], runs: 3}
---
about: a drain and an update share one budget
nodes: [{name: h, count: 5, resources: {cpu: 1}}]
timeline:
  - {at: 0, submit: {name: web, type: service, instances: 4, resources: {cpu: 1}, simulate: {ready_after: 10}}}
  - {at: 50, drain_node: h-0}
  - {at: 50, submit: {name: web, type: service, instances: 4, env: {V: '2'}, resources: {cpu: 1}, simulate: {ready_after: 10}}}
until: 500
expect:
  - {job: web, since: 10, fewest_ready: 3}
  - {job: web, at: 100, versions: [2], runs: 4, nodes: [h-1, h-2, h-3, h-4]}
---
about: a service on a draining node stays until it has somewhere to go
nodes: [{name: h, resources: {cpu: 2}}]
timeline:
  - {at: 0, submit: {name: web, type: service, resources: {cpu: 1}}}
  - {at: 10, drain_node: h}
  - {at: 100, add_node: {name: new, resources: {cpu: 2}}}
until: 500
expect:
  - {job: web, at: 99, nodes: [h]}
  - {job: web, at: 100, nodes: [new]}
---
about: a service at its limit still moves off a draining node
nodes: [{name: a, resources: {cpu: 2}}, {name: b, resources: {cpu: 2}}]
pools: [{name: /a, limit: {cpu: 2}}]
timeline:
  - {at: 0, submit: {name: web, pool: /a, type: service, require: {node: [a, b]}, resources: {cpu: 2}}}
  - {at: 10, drain_node: a}
until: 500
expect:
  - {job: web, at: 10, nodes: [b]}
---
about: a service with one instance a rack moves within its rack
nodes: [{name: a, resources: {cpu: 1}, labels: {rack: r1}}, {name: b, resources: {cpu: 1}, labels: {rack: r2}}]
timeline:
  - {at: 0, submit: {name: web, type: service, instances: 2, max_per: {rack: 1}, resources: {cpu: 1}}}
  - {at: 5, add_node: {name: c, resources: {cpu: 1}, labels: {rack: r1}}}
  - {at: 10, drain_node: a}
until: 500
expect:
  - {job: web, at: 10, nodes: [b, c]}
---
about: a service within one rack moves to another when its only instance is drained
nodes: [{name: a, resources: {cpu: 1}, labels: {rack: r1}}]
timeline:
  - {at: 0, submit: {name: web, type: service, within: rack, resources: {cpu: 1}}}
  - {at: 5, add_node: {name: b, resources: {cpu: 1}, labels: {rack: r2}}}
  - {at: 10, drain_node: a}
until: 500
expect:
  - {job: web, at: 10, nodes: [b]}
---
about: a draining service takes room that frees up ahead of later batch work
nodes: [{name: a, resources: {cpu: 1}}, {name: b, resources: {cpu: 1}}]
timeline:
  - {at: 0, submit: {name: web, type: service, resources: {cpu: 1}}}
  - {at: 1, submit: {name: bulk, instances: 9, resources: {cpu: 1}, simulate: {duration: 50}}}
  - {at: 10, drain_node: a}
until: 500
expect:
  - {job: web, at: 51, nodes: [b]}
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
about: a gang on a draining node restarts whole at the deadline
nodes: [{name: h, count: 3, resources: {cpu: 1}}]
timeline:
  - {at: 0, submit: {name: gang, instances: 2, gang: true, resources: {cpu: 1}, simulate: {duration: 500}}}
  - {at: 10, reclaim_node: {node: h-0, notice: 60}}
expect:
  - {job: gang, finished: 570, state: succeeded}
---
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
about: retries back off from a second, doubling, after time limits too
nodes: [{name: h, resources: {cpu: 1}}]
timeline:
  - {at: 0, submit: {name: j, time_limit: 10, retries: 3, resources: {cpu: 1}}}
expect:
  - {job: j, state: failed, finished: 47, failed: 4}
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
about: training takes a GPU from revocable work at once
nodes: [{name: h, resources: {gpu: 4}}]
timeline:
  - {at: 0, submit: {name: spare, instances: 4, revocable: true, resources: {gpu: 1}}}
  - {at: 10, submit: {name: net, type: training, min_instances: 2, max_instances: 4, training: {work: 400}, resources: {gpu: 1}}}
until: 200
expect:
  - {at: 10, running: {net: 4, spare: 0}}
---
about: training that is not preemptible stays out of another reservation
nodes: [{name: h, resources: {gpu: 8}}]
pools: [{name: /a, reservation: {gpu: 4}}]
timeline:
  - {at: 0, submit: {name: net, type: training, max_instances: 8, preemptible: false, training: {work: 4000}, resources: {gpu: 1}}}
  - {at: 10, submit: {name: owner, pool: /a, instances: 4, resources: {gpu: 1}}}
until: 100
expect:
  - {at: 0, running: {net: 4}}
  - {at: 10, running: {owner: 4}}
---
about: training keeps to the limits of its pool and its owner
nodes: [{name: h, resources: {gpu: 8}}]
pools: [{name: /a, limit: {gpu: 6}, user_limit: {gpu: 3}}]
timeline:
  - {at: 0, submit: {name: u, pool: /a, type: training, owner: u, max_instances: 8, training: {work: 4000}, resources: {gpu: 1}}}
  - {at: 0, submit: {name: v, pool: /a, type: training, owner: v, max_instances: 2, training: {work: 4000}, resources: {gpu: 1}}}
until: 100
expect:
  - {at: 0, running: {u: 3, v: 2}}
---
about: a higher priority is served first by a policy, without preemption
nodes: [{name: h, resources: {gpu: 4}}]
timeline:
  - {at: 0, submit: {name: low, type: training, max_instances: 4, training: {work: 4000}, resources: {gpu: 1}}}
  - {at: 10, submit: {name: high, instances: 4, type: training, priority: 1, training: {work: 400}, resources: {gpu: 1}}}
until: 200
expect:
  - {at: 10, running: {high: 4, low: 0}}
  - {at: 110, running: {low: 4}}
  - {preemptions: 0}
---
about: a policy leaves a firm job its minimum
nodes: [{name: h, resources: {gpu: 4}}]
timeline:
  - {at: 0, submit: {name: low, type: training, min_instances: 2, max_instances: 4, preemptible: false, training: {work: 4000}, resources: {gpu: 1}}}
  - {at: 10, submit: {name: high, type: training, priority: 1, max_instances: 4, training: {work: 400}, resources: {gpu: 1}}}
until: 100
expect:
  - {at: 10, running: {high: 2, low: 2}}
---
about: batch work of higher priority shrinks training in its pool
nodes: [{name: h, resources: {gpu: 4}}]
timeline:
  - {at: 0, submit: {name: net, type: training, max_instances: 4, training: {work: 4000}, resources: {gpu: 1}}}
  - {at: 10, submit: {name: high, instances: 2, priority: 1, resources: {gpu: 1}, simulate: {duration: 50}}}
until: 100
expect:
  - {at: 40, running: {high: 2, net: 2}}
  - {at: 90, running: {net: 4}}
---
about: training of higher priority evicts batch work in its pool
nodes: [{name: h, resources: {gpu: 4}}]
timeline:
  - {at: 0, submit: {name: low, instances: 4, resources: {gpu: 1}}}
  - {at: 10, submit: {name: net, instances: 2, type: training, priority: 1, training: {work: 4000}, resources: {gpu: 1}}}
until: 100
expect:
  - {at: 40, running: {low: 2, net: 2}}
  - {preemptions: 2}
---
about: training does not pass batch work of higher priority
nodes: [{name: h, resources: {gpu: 4}}]
timeline:
  - {at: 0, submit: {name: high, instances: 4, priority: 1, resources: {gpu: 1}, simulate: {duration: 50}}}
  - {at: 0, submit: {name: net, type: training, max_instances: 4, training: {work: 400}, resources: {gpu: 1}}}
expect:
  - {at: 0, running: {high: 4, net: 0}}
  - {preemptions: 0}
---
about: training does not pass batch work that came before it
nodes: [{name: h, resources: {gpu: 4}}]
timeline:
  - {at: 0, submit: {name: seed, resources: {gpu: 4}, simulate: {duration: 50}}}
  - {at: 1, submit: {name: bulk, resources: {gpu: 4}, simulate: {duration: 50}}}
  - {at: 2, submit: {name: net, type: training, max_instances: 4, training: {work: 400}, resources: {gpu: 1}}}
expect:
  - {job: bulk, started: 50}
  - {job: net, started: 100}
---
about: training stops when a loss takes it below its minimum, and keeps its progress
nodes: [{name: h, count: 2, resources: {gpu: 2}}]
timeline:
  - {at: 0, submit: {name: net, type: training, min_instances: 3, max_instances: 4, training: {work: 800}, resources: {gpu: 1}}}
  - {at: 100, fail_node: h-0}
  - {at: 200, recover_node: h-0}
expect:
  - {at: 100, running: {net: 0}}
  - {job: net, finished: 300}
---
about: a share does not evict training below its minimum
nodes: [{name: h, resources: {gpu: 4}}]
pools: [{name: /a}, {name: /b}]
timeline:
  - {at: 0, submit: {name: a, pool: /a, instances: 4, type: training, training: {work: 4000}, resources: {gpu: 1}}}
  - {at: 10, submit: {name: b, pool: /b, type: training, max_instances: 4, training: {work: 4000}, resources: {gpu: 1}}}
until: 200
expect:
  - {preemptions: 0}
---
about: training wins its reservation from batch work, and no more
nodes: [{name: h, resources: {gpu: 8}}]
pools: [{name: /a, reservation: {gpu: 3}, share: 0}]
timeline:
  - {at: 0, submit: {name: bulk, instances: 8, resources: {gpu: 1}}}
  - {at: 10, submit: {name: net, pool: /a, type: training, min_instances: 2, max_instances: 8, training: {work: 40000}, resources: {gpu: 1}}}
until: 100
expect:
  - {at: 99, running: {net: 3, bulk: 5}}
  - {preemptions: 3}
---
about: training with two GPUs an instance shares by GPUs
nodes: [{name: h, count: 2, resources: {gpu: 4}}]
timeline:
  - {at: 0, submit: {name: a, type: training, max_instances: 4, training: {work: 40000}, resources: {gpu: 2}}}
  - {at: 0, submit: {name: b, type: training, max_instances: 3, training: {work: 40000}, resources: {gpu: 1}}}
until: 100
expect:
  - {at: 0, running: {a: 3, b: 2}}
---
about: training is held to what the cores allow
nodes: [{name: h, resources: {cpu: 4, gpu: 8}}]
timeline:
  - {at: 0, submit: {name: a, type: training, max_instances: 8, training: {work: 40000}, resources: {cpu: 1, gpu: 1}}}
  - {at: 10, submit: {name: b, type: training, max_instances: 8, training: {work: 40000}, resources: {cpu: 1, gpu: 1}}}
until: 100
expect:
  - {at: 0, running: {a: 4}}
  - {at: 10, running: {a: {min: 1}, b: {min: 1}}}
---
about: a daemon shrinks training rather than evict it
nodes: [{name: h, resources: {cpu: 4, gpu: 4}}]
timeline:
  - {at: 0, submit: {name: net, type: training, max_instances: 4, training: {work: 4000}, resources: {cpu: 1, gpu: 1}}}
  - {at: 10, submit: {name: logs, type: daemon, resources: {cpu: 1}}}
until: 100
expect:
  - {at: 10, running: {net: 3, logs: 1}}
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
about: an instance with nowhere to go does not keep another from moving
nodes: [{name: a, resources: {cpu: 2}}]
timeline:
  - {at: 0, submit: {name: web, type: service, groups: [{name: small, resources: {cpu: 0.5}}, {name: large, resources: {cpu: 1.5}}]}}
  - {at: 5, add_node: {name: b, resources: {cpu: 1}}}
  - {at: 10, drain_node: a}
until: 100
expect:
  - {job: web, at: 10, nodes: [a, b]}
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
about: a drained service does not stop while a lowered limit would keep it from starting
nodes: [{name: a, resources: {cpu: 2}}, {name: b, resources: {cpu: 2}}]
pools: [{name: /a}]
timeline:
  - {at: 0, submit: {name: web, pool: /a, type: service, resources: {cpu: 2}}}
  - {at: 5, pool: {name: /a, limit: {cpu: 1}}}
  - {at: 10, drain_node: a}
until: 100
expect:
  - {at: 20, running: {web: 1}}
---
about: a drained service stays while all other room is reserved for another pool
nodes: [{name: a, resources: {cpu: 2}}, {name: b, resources: {cpu: 2}}, {name: c, resources: {cpu: 2}}]
pools: [{name: /a, reservation: {cpu: 4}}]
timeline:
  - {at: 0, submit: {name: web, type: service, resources: {cpu: 2}}}
  - {at: 10, drain_node: a}
until: 100
expect:
  - {at: 20, running: {web: 1}}
---
about: a service at the edge of a reservation survives its update
nodes: [{name: h, resources: {cpu: 8}}]
pools: [{name: /a, reservation: {cpu: 4}}]
timeline:
  - {at: 0, submit: {name: web, type: service, instances: 4, resources: {cpu: 1}}}
  - {at: 1, submit: {name: bulk, instances: 9, preemptible: false, priority: 9, resources: {cpu: 1}}}
  - {at: 10, submit: {name: web, type: service, instances: 4, env: {V: '2'}, resources: {cpu: 1}}}
until: 100
expect:
  - {job: web, at: 11, runs: 4, versions: [2]}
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
about: revocable work leaves the GPU of a restarting stateful instance
nodes: [{name: h, resources: {gpu: 1}}]
timeline:
  - {at: 0, submit: {name: db, type: stateful, resources: {gpu: 1}, simulate: {duration: 10, fail_attempts: 1}}}
  - {at: 1, submit: {name: spare, revocable: true, resources: {gpu: 1}}}
until: 15
expect:
  - {at: 11, running: {db: 1}}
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
---
about: an evicted stateful instance does not take its room back from the claimant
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
about: a service update that needs more room claims it by priority
nodes: [{name: h, resources: {cpu: 4}}]
timeline:
  - {at: 0, submit: {name: web, type: service, priority: 5, resources: {cpu: 2}}}
  - {at: 1, submit: {name: low, instances: 4, resources: {cpu: 1}}}
  - {at: 20, submit: {name: web, type: service, priority: 5, resources: {cpu: 3}}}
until: 100
expect:
  - {job: web, at: 50, versions: [2]}
---
about: scaling during an update starts the new version
nodes: [{name: h, resources: {cpu: 8}}]
timeline:
  - {at: 0, submit: {name: web, type: service, instances: 2, resources: {cpu: 1}, simulate: {ready_after: 10}}}
  - {at: 20, submit: {name: web, type: service, instances: 2, env: {V: '2'}, resources: {cpu: 1}, simulate: {ready_after: 10}}}
  - {at: 25, scale: {job: web, instances: 4}}
until: 400
expect:
  - {job: web, at: 60, runs: 4, versions: [2]}
  - {job: web, since: 10, fewest_ready: 1}
---
about: a rollback keeps the size that the service was scaled to
nodes: [{name: h, resources: {cpu: 8}}]
timeline:
  - {at: 0, submit: {name: web, type: service, instances: 2, resources: {cpu: 1}}}
  - {at: 10, scale: {job: web, instances: 4}}
  - {at: 20, submit: {name: web, type: service, instances: 4, env: {V: '2'}, resources: {cpu: 1}, simulate: {healthy: false}}}
until: 400
expect:
  - {job: web, at: 321, runs: 4, versions: [1]}
---
about: an update ready exactly at its timeout is kept
nodes: [{name: h, resources: {cpu: 8}}]
timeline:
  - {at: 0, submit: {name: web, type: service, instances: 2, resources: {cpu: 1}}}
  - {at: 20, submit: {name: web, type: service, instances: 2, env: {V: '2'}, ready_timeout: 30, resources: {cpu: 1}, simulate: {ready_after: 30}}}
until: 100
expect:
  - {job: web, at: 99, runs: 2, versions: [2]}
---
about: an update that crashes before it is ready rolls back
nodes: [{name: h, resources: {cpu: 8}}]
timeline:
  - {at: 0, submit: {name: web, type: service, instances: 2, resources: {cpu: 1}}}
  - {at: 20, submit: {name: web, type: service, instances: 2, env: {V: '2'}, resources: {cpu: 1}, simulate: {ready_after: 30, duration: 5, fail_attempts: 100}}}
until: 400
expect:
  - {job: web, at: 321, runs: 2, versions: [1]}
---
about: a version counts the submissions, identical ones too
nodes: [{name: h, resources: {cpu: 8}}]
timeline:
  - {at: 0, submit: {name: web, type: service, instances: 2, resources: {cpu: 1}}}
  - {at: 20, submit: {name: web, type: service, instances: 2, resources: {cpu: 1}}}
  - {at: 30, submit: {name: web, type: service, instances: 2, resources: {cpu: 2}}}
until: 400
expect:
  - {job: web, at: 31, versions: [3]}
---
about: two updates in one instant run only the second
nodes: [{name: h, resources: {cpu: 8}}]
timeline:
  - {at: 0, submit: {name: web, type: service, instances: 2, resources: {cpu: 1}}}
  - {at: 20, submit: {name: web, type: service, instances: 2, resources: {cpu: 2}}}
  - {at: 20, submit: {name: web, type: service, instances: 2, resources: {cpu: 3}}}
until: 400
expect:
  - {job: web, versions: [1, 3]}
---
about: a service spreads out as it scales
nodes: [{name: h, count: 3, resources: {cpu: 8}}]
timeline:
  - {at: 0, submit: {name: web, type: service, resources: {cpu: 1}}}
  - {at: 20, scale: {job: web, instances: 3}}
until: 40
expect:
  - {job: web, at: 20, node_count: 3}
---
about: tight puts a gang on as few nodes as it can
nodes: [{name: a, count: 4, resources: {cpu: 2}}, {name: b, resources: {cpu: 8}}]
timeline:
  - {at: 0, submit: {name: gang, instances: 4, gang: true, resources: {cpu: 2}}}
until: 40
expect:
  - {job: gang, node_count: 1}
---
about: tight puts a gang of unlike parts on as few nodes as it can
nodes: [{name: a, count: 4, resources: {cpu: 2}}, {name: b, resources: {cpu: 8}}]
timeline:
  - {at: 0, submit: {name: gang, gang: true, groups: [{name: a, resources: {cpu: 2}}, {name: b, instances: 4, resources: {cpu: 1}}]}}
until: 40
expect:
  - {job: gang, node_count: 1}
---
about: tight keeps a gang without GPUs off GPU nodes
nodes: [{name: a, count: 4, resources: {cpu: 2}}, {name: b, resources: {cpu: 8, gpu: 2}}]
timeline:
  - {at: 0, submit: {name: gang, instances: 4, gang: true, resources: {cpu: 2}}}
until: 40
expect:
  - {job: gang, nodes: [a-0, a-1, a-2, a-3]}
---
about: tight keeps a service without GPUs off GPU nodes
nodes: [{name: a, resources: {cpu: 8}}, {name: b, resources: {cpu: 8, gpu: 2}}]
timeline:
  - {at: 0, submit: {name: web, type: service, instances: 2, resources: {cpu: 1}}}
until: 40
expect:
  - {job: web, nodes: [a]}
---
about: tight keeps revocable work without GPUs off GPU nodes
nodes: [{name: a, resources: {cpu: 4}}, {name: b, resources: {cpu: 64, gpu: 2}}]
timeline:
  - {at: 0, submit: {name: spare, instances: 2, revocable: true, resources: {cpu: 1}}}
until: 40
expect:
  - {job: spare, nodes: [a]}
---
about: a job within one rack chooses one that can take it all
nodes: [{name: a, resources: {cpu: 2}, labels: {rack: a}}, {name: b, resources: {cpu: 8}, labels: {rack: b}}]
timeline:
  - {at: 0, submit: {name: j, instances: 4, within: rack, resources: {cpu: 1}}}
until: 40
expect:
  - {at: 0, running: {j: 4}}
---
about: a job within one rack starts again elsewhere when its rack is lost
nodes: [{name: a, resources: {cpu: 4}, labels: {rack: a}}]
timeline:
  - {at: 0, submit: {name: j, instances: 4, within: rack, resources: {cpu: 1}, simulate: {duration: 50}}}
  - {at: 5, add_node: {name: b, resources: {cpu: 4}, labels: {rack: b}}}
  - {at: 10, fail_node: a}
expect:
  - {job: j, finished: 60}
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
about: a gang claims by reservation across two lenders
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
about: a gang counts the room already free toward its claim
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
about: an unlent reservation of a parent is open to its children
nodes: [{name: h, resources: {cpu: 8}}]
pools: [{name: /o, reservation: {cpu: 4}, lend: false}, {name: /o/x}]
timeline:
  - {at: 0, submit: {name: guest, instances: 9, resources: {cpu: 1}}}
  - {at: 1, submit: {name: x, pool: /o/x, instances: 9, resources: {cpu: 1}}}
until: 100
expect:
  - {at: 1, running: {guest: 4, x: 4}}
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
about: a holder claims its room once it has waited
nodes: [{name: h, resources: {cpu: 4}}]
timeline:
  - {at: 0, submit: {name: seed, instances: 2, time_limit: 1000, resources: {cpu: 1}, simulate: {duration: 1000}}}
  - {at: 1, submit: {name: high, priority: 1, resources: {cpu: 4}, simulate: {duration: 10}}}
  - {at: 2, submit: {name: short, time_limit: 100, resources: {cpu: 2}, simulate: {duration: 100}}}
expect:
  - {job: high, started: 31}
---
about: backfilling never makes a hold later when its tasks end early
nodes: [{name: h, count: 2, resources: {cpu: 4}}]
timeline:
  - {at: 0, submit: {name: a, time_limit: 100, require: {node: h-0}, resources: {cpu: 3}, simulate: {duration: 20}}}
  - {at: 0, submit: {name: b, time_limit: 200, require: {node: h-1}, resources: {cpu: 3}, simulate: {duration: 200}}}
  - {at: 1, submit: {name: large, resources: {cpu: 4}, simulate: {duration: 10}}}
  - {at: 2, submit: {name: s, instances: 20, time_limit: 90, resources: {cpu: 1}, simulate: {duration: 90}}}
expect:
  - {job: large, started: {max: 100}}
---
about: two pools each get a hold on their own node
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
about: training under fifo takes what it asks for or nothing, across nodes
nodes: [{name: h, count: 2, resources: {gpu: 2}}]
pools: [{name: /a, policy: fifo}]
timeline:
  - {at: 0, submit: {name: a, pool: /a, instances: 3, type: training, min_instances: 1, max_instances: 4, training: {work: 300}, resources: {gpu: 1}}}
  - {at: 0, submit: {name: b, pool: /a, instances: 2, type: training, min_instances: 1, training: {work: 200}, resources: {gpu: 1}}}
  - {at: 0, submit: {name: c, pool: /a, instances: 1, type: training, training: {work: 50}, resources: {gpu: 1}}}
expect:
  - {at: 0, running: {a: 3, b: 0, c: 1}}
  - {job: b, started: 100}
---
about: a change of policy divides the GPUs anew
nodes: [{name: h, resources: {gpu: 4}}]
pools: [{name: /a, policy: fifo}]
timeline:
  - {at: 0, submit: {name: a, pool: /a, instances: 1, type: training, max_instances: 4, training: {work: 4000}, resources: {gpu: 1}}}
  - {at: 10, pool: {name: /a, policy: elastic-fifo}}
  - {at: 20, pool: {name: /a, policy: fifo}}
until: 100
expect:
  - {at: 0, running: {a: 1}}
  - {at: 10, running: {a: 4}}
  - {at: 20, running: {a: 1}}
---
about: a pool of training jobs claims for a newcomer that its policy would start
nodes: [{name: h, resources: {gpu: 8}}]
pools: [{name: /a}]
timeline:
  - {at: 0, submit: {name: bulk, instances: 8, resources: {gpu: 1}}}
  - {at: 10, submit: {name: a, pool: /a, instances: 2, type: training, training: {work: 4000}, resources: {gpu: 1}}}
  - {at: 10, submit: {name: b, pool: /a, instances: 2, type: training, training: {work: 4000}, resources: {gpu: 1}}}
  - {at: 10, submit: {name: c, pool: /a, instances: 2, type: training, training: {work: 4000}, resources: {gpu: 1}}}
until: 100
expect:
  - {at: 40, running: {a: 2, b: 2, c: 0, bulk: 4}}
---
about: training leaves a drained node at once, and evicts nobody to do so
nodes: [{name: h, count: 2, resources: {gpu: 2}}]
timeline:
  - {at: 0, submit: {name: net, type: training, max_instances: 2, require: {node: [h-0, h-1]}, training: {work: 4000}, resources: {gpu: 1}}}
  - {at: 1, submit: {name: bulk, instances: 2, resources: {gpu: 1}}}
  - {at: 10, drain_node: h-0}
until: 100
expect:
  - {at: 99, running: {net: 0, bulk: 2}}
  - {preemptions: 0}
---
about: training on fractions of a GPU shares devices
nodes: [{name: h, resources: {gpu: 1}}]
timeline:
  - {at: 0, submit: {name: a, type: training, max_instances: 3, training: {work: 4000}, resources: {gpu: 0.25}}}
  - {at: 0, submit: {name: b, type: training, training: {work: 4000}, resources: {gpu: 0.5}}}
until: 100
expect:
  - {at: 0, running: {a: 2, b: 1}}
---
about: training keeps to max_per and within as it grows
nodes:
  - {name: a, count: 2, resources: {gpu: 4}, labels: {rack: a}}
  - {name: b, resources: {gpu: 4}, labels: {rack: b}}
timeline:
  - {at: 0, submit: {name: a, type: training, max_instances: 12, max_per: {node: 3}, within: rack, training: {work: 4000}, resources: {gpu: 1}}}
until: 100
expect:
  - {at: 0, running: {a: 6}}
---
about: training past its time limit fails
nodes: [{name: h, resources: {gpu: 4}}]
timeline:
  - {at: 0, submit: {name: a, time_limit: 100, type: training, max_instances: 4, training: {work: 4000}, resources: {gpu: 1}}}
  - {at: 50, submit: {name: b, type: training, training: {work: 20}, resources: {gpu: 1}}}
until: 1000
expect:
  - {job: a, state: failed, finished: 100}
---
about: training with a time limit may backfill
nodes: [{name: h, resources: {gpu: 4}}]
timeline:
  - {at: 0, submit: {name: seed, time_limit: 100, resources: {gpu: 2}, simulate: {duration: 100}}}
  - {at: 1, submit: {name: large, resources: {gpu: 4}, simulate: {duration: 10}}}
  - {at: 2, submit: {name: net, instances: 2, time_limit: 50, type: training, training: {work: 40}, resources: {gpu: 1}}}
expect:
  - {job: net, started: 2}
  - {job: large, started: 100}
---
about: small training jobs cannot starve a large one
nodes: [{name: h, resources: {gpu: 4}}]
timeline:
  - {at: 0, submit: {name: a, instances: 2, type: training, training: {work: 1000}, resources: {gpu: 1}}}
  - {at: 1, submit: {name: large, instances: 4, type: training, training: {work: 40}, resources: {gpu: 1}}}
  - {at: 250, submit: {name: b, instances: 2, type: training, training: {work: 1000}, resources: {gpu: 1}}}
  - {at: 500, submit: {name: c, instances: 2, type: training, training: {work: 1000}, resources: {gpu: 1}}}
  - {at: 750, submit: {name: d, instances: 2, type: training, training: {work: 1000}, resources: {gpu: 1}}}
  - {at: 1000, submit: {name: e, instances: 2, type: training, training: {work: 1000}, resources: {gpu: 1}}}
expect:
  - {job: large, started: {max: 760}}
---
about: training in one pool gives leftovers back when batch work arrives in another
nodes: [{name: h, resources: {gpu: 8}}]
pools: [{name: /a}, {name: /b}]
timeline:
  - {at: 0, submit: {name: net, pool: /a, type: training, min_instances: 2, max_instances: 8, training: {work: 40000}, resources: {gpu: 1}}}
  - {at: 10, submit: {name: bulk, pool: /b, instances: 2, resources: {gpu: 3}}}
until: 100
expect:
  - {at: 40, running: {net: 5, bulk: 1}}
---
about: a claim shrinks training on the node that the claimant needs
nodes: [{name: h, count: 2, resources: {gpu: 4}}]
pools: [{name: /a}, {name: /b}]
timeline:
  - {at: 0, submit: {name: net, pool: /a, type: training, max_instances: 8, training: {work: 40000}, resources: {gpu: 1}}}
  - {at: 10, submit: {name: big, pool: /b, resources: {gpu: 4}}}
until: 100
expect:
  - {at: 40, running: {net: 4, big: 1}}
  - {job: net, at: 40, node_count: 1}
---
about: batch tasks go before the elastic instances of a higher priority in their pool
nodes: [{name: h, resources: {gpu: 8}}]
pools: [{name: /a}, {name: /b, reservation: {gpu: 2}}]
timeline:
  - {at: 0, submit: {name: net, pool: /a, type: training, max_instances: 4, priority: 5, training: {work: 40000}, resources: {gpu: 1}}}
  - {at: 0, submit: {name: low, pool: /a, instances: 4, resources: {gpu: 1}}}
  - {at: 10, submit: {name: owner, pool: /b, instances: 2, resources: {gpu: 1}}}
until: 100
expect:
  - {at: 99, running: {net: 4, low: 2, owner: 2}}
  - {job: net, preempted: 0}
---
about: elastic instances go before the batch tasks of another pool, whatever their priorities
nodes: [{name: h, resources: {gpu: 8}}]
pools: [{name: /a}, {name: /b, reservation: {gpu: 2}}, {name: /c, share: 3}]
timeline:
  - {at: 0, submit: {name: low, pool: /c, instances: 4, resources: {gpu: 1}}}
  - {at: 0, submit: {name: net, pool: /a, type: training, max_instances: 4, priority: 5, training: {work: 40000}, resources: {gpu: 1}}}
  - {at: 10, submit: {name: owner, pool: /b, instances: 2, resources: {gpu: 1}}}
until: 100
expect:
  - {at: 99, running: {net: 2, low: 4, owner: 2}}
  - {job: low, preempted: 0}
---
about: training that is not preemptible does not shrink for another pool
nodes: [{name: h, resources: {gpu: 4}}]
pools: [{name: /a}, {name: /b}]
timeline:
  - {at: 0, submit: {name: net, pool: /a, type: training, max_instances: 4, preemptible: false, training: {work: 40000}, resources: {gpu: 1}}}
  - {at: 10, submit: {name: b, pool: /b, instances: 2, resources: {gpu: 1}}}
until: 100
expect:
  - {at: 99, running: {net: 4}}
  - {preemptions: 0}
---
about: training waits for its dependency, and one that follows it starts when it ends
nodes: [{name: h, resources: {gpu: 4}}]
timeline:
  - {at: 0, submit: {name: prep, resources: {gpu: 1}, simulate: {duration: 10}}}
  - {at: 0, submit: {name: net, type: training, max_instances: 4, after: [prep], training: {work: 400}, resources: {gpu: 1}}}
  - {at: 0, submit: {name: eval, after: [net], resources: {gpu: 1}, simulate: {duration: 10}}}
expect:
  - {job: net, started: 10, finished: 110}
  - {job: eval, finished: 120}
---
about: training that may not wait expires
nodes: [{name: h, resources: {gpu: 4}}]
timeline:
  - {at: 0, submit: {name: a, instances: 4, type: training, training: {work: 400}, resources: {gpu: 1}}}
  - {at: 10, submit: {name: b, instances: 2, type: training, queue_timeout: 0, training: {work: 400}, resources: {gpu: 1}}}
expect:
  - {job: b, state: expired, finished: 10}
  - {job: a, runs: 4}
---
about: training obeys max_running_jobs
nodes: [{name: h, resources: {gpu: 4}}]
pools: [{name: /a, max_running_jobs: 1}]
timeline:
  - {at: 0, submit: {name: a, pool: /a, type: training, max_instances: 4, training: {work: 400}, resources: {gpu: 1}}}
  - {at: 0, submit: {name: b, pool: /a, type: training, max_instances: 4, training: {work: 400}, resources: {gpu: 1}}}
expect:
  - {at: 0, running: {a: 4, b: 0}}
  - {job: b, finished: 200}
---
about: a spare GPU that gains nothing goes to batch work
nodes: [{name: h, resources: {gpu: 4}}]
pools: [{name: /b}]
timeline:
  - {at: 0, submit: {name: a, type: training, max_instances: 4, training: {work: 4000, speedup: {1: 1, 2: 2}}, resources: {gpu: 1}}}
  - {at: 10, submit: {name: bulk, pool: /b, instances: 2, resources: {gpu: 1}}}
until: 100
expect:
  - {at: 0, running: {a: 2}}
  - {at: 10, running: {bulk: 2}}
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
about: several instances of a service move at once within its budget
nodes: [{name: a, resources: {cpu: 4}}]
pools: [{name: /a, limit: {cpu: 4}}]
timeline:
  - {at: 0, submit: {name: web, pool: /a, type: service, instances: 4, max_unavailable: 2, resources: {cpu: 1}, simulate: {ready_after: 10}}}
  - {at: 15, add_node: {name: b, resources: {cpu: 3}}}
  - {at: 20, drain_node: a}
until: 100
expect:
  - {job: web, since: 10, fewest_ready: 2}
  - {job: web, at: 29, runs: 4}
  - {job: web, stopped: 3}
---
about: a drained service moves within its own reservation
nodes: [{name: a, resources: {cpu: 2}}, {name: b, resources: {cpu: 2}}, {name: c, resources: {cpu: 2}}]
pools: [{name: /a, reservation: {cpu: 2}}, {name: /w, reservation: {cpu: 2}}]
timeline:
  - {at: 0, submit: {name: web, pool: /w, type: service, resources: {cpu: 2}}}
  - {at: 10, drain_node: a}
until: 100
expect:
  - {job: web, at: 10, nodes: [b]}
---
about: two drained services do not both count on the last unreserved room
nodes: [{name: a, resources: {cpu: 2}}, {name: b, resources: {cpu: 2}}, {name: c, resources: {cpu: 2}}]
pools: [{name: /a, reservation: {cpu: 3}}]
timeline:
  - {at: 0, submit: {name: one, type: service, require: {node: [a, b]}, resources: {cpu: 1}}}
  - {at: 0, submit: {name: two, type: service, require: {node: [a, b]}, resources: {cpu: 1}}}
  - {at: 10, drain_node: a}
until: 100
expect:
  - {at: 10, running: {one: 1, two: 1}}
  - {job: one, at: 10, nodes: [b]}
  - {job: two, at: 10, nodes: [a]}
---
about: a gang behind a hold under a limit may take what is left over
nodes: [{name: h, resources: {cpu: 100}}]
pools: [{name: /a, limit: {cpu: 6}}]
timeline:
  - {at: 0, submit: {name: seed, pool: /a, time_limit: 100, resources: {cpu: 2}, simulate: {duration: 100}}}
  - {at: 1, submit: {name: large, pool: /a, resources: {cpu: 5}, simulate: {duration: 10}}}
  - {at: 2, submit: {name: long, pool: /a, instances: 3, resources: {cpu: 1}, simulate: {duration: 500}}}
expect:
  - {at: 2, running: {long: 1}}
  - {job: large, started: 100}
---
about: training does not take what a limit keeps for a job ahead of it
nodes: [{name: h, resources: {gpu: 16}}]
pools: [{name: /a, limit: {gpu: 4}}]
timeline:
  - {at: 0, submit: {name: seed, pool: /a, time_limit: 100, resources: {gpu: 2}, simulate: {duration: 100}}}
  - {at: 1, submit: {name: large, pool: /a, resources: {gpu: 4}, simulate: {duration: 10}}}
  - {at: 2, submit: {name: net, pool: /a, type: training, max_instances: 4, training: {work: 4000}, resources: {gpu: 1}}}
expect:
  - {job: large, started: 100}
---
about: a hold does not keep training from its reservation
nodes: [{name: h, resources: {gpu: 8}}]
pools: [{name: /a}, {name: /b, reservation: {gpu: 2}}]
timeline:
  - {at: 0, submit: {name: seed, pool: /a, instances: 4, time_limit: 100, preemptible: false, resources: {gpu: 1}, simulate: {duration: 100}}}
  - {at: 1, submit: {name: large, pool: /a, resources: {gpu: 8}, simulate: {duration: 10}}}
  - {at: 10, submit: {name: net, pool: /b, instances: 2, type: training, training: {work: 400}, resources: {gpu: 1}}}
expect:
  - {job: net, started: 10}
---
about: a hold does not keep training of higher priority waiting
nodes: [{name: h, resources: {gpu: 4}}]
timeline:
  - {at: 0, submit: {name: seed, time_limit: 100, preemptible: false, resources: {gpu: 2}, simulate: {duration: 100}}}
  - {at: 1, submit: {name: large, resources: {gpu: 4}, simulate: {duration: 10}}}
  - {at: 10, submit: {name: net, instances: 2, type: training, priority: 1, training: {work: 400}, resources: {gpu: 1}}}
expect:
  - {job: net, started: 10}
---
about: a pool at its entitlement holds nothing against training
nodes: [{name: h, resources: {gpu: 8}}]
pools: [{name: /a}, {name: /b}]
timeline:
  - {at: 0, submit: {name: seed, pool: /a, instances: 4, time_limit: 100, resources: {gpu: 1}, simulate: {duration: 100}}}
  - {at: 1, submit: {name: large, pool: /a, resources: {gpu: 6}, simulate: {duration: 10}}}
  - {at: 10, submit: {name: net, pool: /b, type: training, max_instances: 4, training: {work: 4000}, resources: {gpu: 1}}}
expect:
  - {at: 10, running: {net: 4}}
---
about: a later training job does not delay one that has a hold
nodes: [{name: h, resources: {gpu: 4}}]
timeline:
  - {at: 0, submit: {name: seed, time_limit: 100, resources: {gpu: 2}, simulate: {duration: 100}}}
  - {at: 1, submit: {name: large, instances: 4, type: training, training: {work: 400}, resources: {gpu: 1}}}
  - {at: 2, submit: {name: small, type: training, training: {work: 4000}, resources: {gpu: 1}}}
expect:
  - {job: large, started: 100}
---
about: training that is too long does not backfill beside one that is short
nodes: [{name: h, resources: {gpu: 4}}]
timeline:
  - {at: 0, submit: {name: seed, time_limit: 100, resources: {gpu: 2}, simulate: {duration: 100}}}
  - {at: 1, submit: {name: large, resources: {gpu: 4}, simulate: {duration: 10}}}
  - {at: 2, submit: {name: long, instances: 2, type: training, training: {work: 400}, resources: {gpu: 1}}}
  - {at: 2, submit: {name: short, instances: 2, time_limit: 50, type: training, training: {work: 40}, resources: {gpu: 1}}}
expect:
  - {job: short, started: 2}
  - {job: large, started: 100}
  - {job: long, started: 110}
---
about: a policy does not swap training jobs under max_running_jobs
nodes: [{name: h, resources: {gpu: 4}}]
pools: [{name: /a, policy: srjf, max_running_jobs: 1}]
timeline:
  - {at: 0, submit: {name: long, pool: /a, instances: 4, type: training, training: {work: 4000}, resources: {gpu: 1}}}
  - {at: 10, submit: {name: short, pool: /a, instances: 4, type: training, training: {work: 40}, resources: {gpu: 1}}}
expect:
  - {job: long, finished: 1000, runs: 4}
  - {job: short, started: 1000}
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

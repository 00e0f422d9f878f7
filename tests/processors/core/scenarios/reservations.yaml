about: a pool that reserves only GPUs takes the cpu that they need from a borrower that has no GPU
nodes: [{name: box, resources: {cpu: 16, gpu: 4}}]
pools: [{name: /ml, reservation: {gpu: 4}}, {name: /etl}]
timeline:
  - {at: 0, submit: {name: crunch, pool: /etl, instances: 16, resources: {cpu: 1}}}
  - {at: 10, submit: {name: fit, pool: /ml, instances: 4, resources: {cpu: 3, gpu: 1}}}
until: 1000
expect:
  - {at: 900, running: {fit: 4, crunch: 4}}
  - {job: crunch, preempted: 12}
---
about: a gang gets back the GPUs that a parent pool reserves, with their cpu and memory
nodes: [{name: box, count: 2, resources: {cpu: 8, memory: 32Gi, gpu: 2}}]
pools: [{name: /ml, reservation: {gpu: 4}}, {name: /ml/vision}, {name: /guest}]
timeline:
  - {at: 0, submit: {name: borrower, pool: /guest, instances: 4, resources: {cpu: 4, memory: 16Gi, gpu: 1}}}
  - {at: 10, submit: {name: ring, pool: /ml/vision, gang: true, instances: 2, resources: {cpu: 8, memory: 30Gi, gpu: 2}}}
until: 1000
expect:
  - {job: ring, started: 40, preempted: 0}
  - {at: 900, running: {ring: 2, borrower: 0}}
---
about: a training job gets back its pool's GPUs, with their memory
nodes: [{name: box, resources: {memory: 64Gi, gpu: 4}}]
pools: [{name: /ml, reservation: {gpu: 3}}, {name: /guest}]
timeline:
  - {at: 0, submit: {name: borrower, pool: /guest, instances: 4, resources: {memory: 16Gi, gpu: 1}}}
  - {at: 10, submit: {name: model, type: training, pool: /ml, instances: 3, resources: {memory: 16Gi, gpu: 1}}}
until: 1000
expect:
  - {at: 900, running: {model: 3, borrower: 1}}
---
about: a GPU reservation does not take cpu that another pool reserved
# Only 4 of the 16 cores are reserved by nobody, which is enough for two of the four instances.
nodes: [{name: box, resources: {cpu: 16, gpu: 4}}]
pools: [{name: /ml, reservation: {gpu: 4}}, {name: /etl, reservation: {cpu: 12}}]
timeline:
  - {at: 0, submit: {name: crunch, pool: /etl, instances: 16, resources: {cpu: 1}}}
  - {at: 10, submit: {name: fit, pool: /ml, instances: 4, resources: {cpu: 2, gpu: 1}}}
until: 2000
expect:
  - {at: 1900, running: {fit: 2, crunch: 12}}
  - {job: crunch, preempted: 4}
---
about: a GPU reservation evicts nothing from a pool that is within its own reservation
nodes: [{name: box, resources: {cpu: 8, gpu: 2}}]
pools: [{name: /ml, reservation: {gpu: 2}}, {name: /etl, reservation: {cpu: 8}}]
timeline:
  - {at: 0, submit: {name: crunch, pool: /etl, resources: {cpu: 8}}}
  - {at: 10, submit: {name: fit, pool: /ml, priority: 9, resources: {cpu: 1, gpu: 1}}}
until: 2000
expect:
  - {preemptions: 0}
  - {job: fit, runs: 0}
---
about: a GPU reservation gives a job without GPUs no more than its pool's share
nodes: [{name: box, resources: {cpu: 8, gpu: 2}}]
pools: [{name: /ml, reservation: {gpu: 2}}, {name: /etl}]
timeline:
  - {at: 0, submit: {name: crunch, pool: /etl, instances: 8, resources: {cpu: 1}}}
  - {at: 10, submit: {name: prepare, pool: /ml, instances: 8, resources: {cpu: 1}}}
until: 2000
expect:
  - {at: 1900, running: {prepare: 4, crunch: 4}}
---
about: cpu that came with reserved GPUs is not taken back by the pool that lost it
# By shares alone /etl would be entitled to 7 of the 8 cores, and the two pools would evict each other in turn.
nodes: [{name: box, resources: {cpu: 8, gpu: 2}}]
pools: [{name: /ml, reservation: {gpu: 2}}, {name: /etl, share: 7}]
timeline:
  - {at: 0, submit: {name: crunch, pool: /etl, instances: 8, resources: {cpu: 1}}}
  - {at: 10, submit: {name: fit, pool: /ml, instances: 2, resources: {cpu: 3, gpu: 1}}}
until: 5000
expect:
  - {job: fit, runs: 2, preempted: 0}
  - {at: 4900, running: {fit: 2, crunch: 2}}
---
about: a gang's member without GPUs comes with the reserved GPUs of the others
nodes: [{name: box, resources: {cpu: 8, gpu: 2}}]
pools: [{name: /ml, reservation: {gpu: 2}}, {name: /etl, share: 9}]
timeline:
  - {at: 0, submit: {name: crunch, pool: /etl, instances: 8, resources: {cpu: 1}}}
  - {at: 10, submit: {name: fit, pool: /ml, gang: true, groups: [{name: lead, resources: {cpu: 3}}, {name: worker, instances: 2, resources: {cpu: 2, gpu: 1}}]}}
until: 1000
expect:
  - {at: 999, running: {fit: 3, crunch: 1}}
  - {preemptions: 7}
---
about: two pools that reserve only GPUs do not take each other's cpu in turn
nodes: [{name: box, resources: {cpu: 8, gpu: 2}}]
pools: [{name: /a, reservation: {gpu: 1}}, {name: /b, reservation: {gpu: 1}}]
timeline:
  - {at: 0, submit: {name: first, pool: /a, resources: {cpu: 6, gpu: 1}}}
  - {at: 10, submit: {name: second, pool: /b, resources: {cpu: 6, gpu: 1}}}
until: 1000
expect:
  - {preemptions: 0}
---
about: a reservation of a named resource comes with memory as one of GPUs does
nodes: [{name: box, resources: {memory: 32Gi, fpga: 2}}]
pools: [{name: /lab, reservation: {fpga: 2}}, {name: /guest}]
timeline:
  - {at: 0, submit: {name: borrower, pool: /guest, instances: 2, resources: {memory: 16Gi, fpga: 1}}}
  - {at: 10, submit: {name: owner, pool: /lab, instances: 2, resources: {memory: 16Gi, fpga: 1}}}
until: 1000
expect:
  - {at: 999, running: {owner: 2, borrower: 0}}
---
about: a borrower of GPUs gives them back though its pool has reserved its cpu
nodes: [{name: box, resources: {cpu: 8, gpu: 1}}, {name: c, resources: {cpu: 64}}]
pools: [{name: /v, reservation: {gpu: 1}}, {name: /g, reservation: {cpu: 8}}]
timeline:
  - {at: 0, submit: {name: hog, pool: /g, resources: {cpu: 8, gpu: 1}}}
  - {at: 10, submit: {name: o, pool: /v, resources: {cpu: 8, gpu: 1}}}
until: 2000
expect:
  - {job: o, started: 40}
---
about: reclaim for GPUs, entitlement and priority do not evict each other in a ring
nodes: [{name: h, resources: {cpu: 8, gpu: 4}}]
pools: [{name: /v, reservation: {gpu: 4}}, {name: /g}]
timeline:
  - {at: 0, submit: {name: a, resources: {cpu: 4}, pool: /g}}
  - {at: 3, submit: {name: hi, resources: {cpu: 4}, pool: /v, priority: 5}}
  - {at: 100, submit: {name: lo, pool: /v, resources: {cpu: 4, gpu: 1}}}
until: 2000
expect:
  - {preemptions: {max: 2}}
---
about: a borrower of cpu cannot keep a pool from its GPUs by anti-affinity
nodes: [{name: h, resources: {cpu: 16, gpu: 4}}]
pools: [{name: /v, reservation: {gpu: 4}}, {name: /g}]
timeline:
  - {at: 0, submit: {name: n, resources: {cpu: 1}, pool: /g}}
  - {at: 10, submit: {name: o, pool: /v, anti_affinity: [n], resources: {cpu: 1, gpu: 1}}}
until: 2000
expect:
  - {job: o, started: 40}
---
about: reserved GPUs come back with the disk that their job needs
nodes: [{name: box, resources: {disk: 100Gi, gpu: 1}}]
pools: [{name: /v, reservation: {gpu: 1}}, {name: /g}]
timeline:
  - {at: 0, submit: {name: hog, pool: /g, resources: {disk: 100Gi, gpu: 1}}}
  - {at: 10, submit: {name: o, pool: /v, resources: {disk: 100Gi, gpu: 1}}}
until: 2000
expect:
  - {job: o, started: 40}

about: a gang's largest member takes the larger node when only that leaves room for the rest
# The only placement is 5+4 on the large node and 3+3 on the small one.
settings: {placement: best-fit}
nodes: [{name: small, resources: {cpu: 6}}, {name: large, resources: {cpu: 9}}]
timeline:
  - at: 0
    submit:
      name: gang
      gang: true
      groups:
        - {name: chief, resources: {cpu: 5}}
        - {name: store, resources: {cpu: 4}}
        - {name: worker, instances: 2, resources: {cpu: 3}}
until: 10
expect:
  - {job: gang, started: 0, runs: 4}
---
about: a gang's member without GPUs leaves the GPU node's cores to the members that need them
settings: {placement: spread}
nodes: [{name: gpu, resources: {cpu: 12, gpu: 4}}, {name: plain, resources: {cpu: 11}}]
timeline:
  - at: 0
    submit:
      name: gang
      gang: true
      groups:
        - {name: loader, resources: {cpu: 11}}
        - {name: worker, instances: 4, resources: {cpu: 3, gpu: 1}}
until: 10
expect:
  - {job: gang, started: 0}
  - {job: gang, node: plain, instances: [0]}
---
about: a gang's fractions of GPUs are packed in the only way that fits
# Each device holds 0.4 + 0.3 + 0.3.
nodes: [{name: box, resources: {gpu: 2}}]
timeline:
  - at: 0
    submit:
      name: gang
      gang: true
      groups:
        - {name: learner, instances: 2, resources: {gpu: 0.4}}
        - {name: actor, instances: 4, resources: {gpu: 0.3}}
until: 10
expect:
  - {job: gang, started: 0, runs: 6}
---
about: a gang finds the one rack that holds it, beside running work and within max_per
# Rack r1 has more cores free, but no node of it holds a server. In r2, each node takes 5+2+2.
nodes:
  - {name: narrow, count: 5, resources: {cpu: 5}, labels: {rack: r1}}
  - {name: wide, count: 2, resources: {cpu: 10}, labels: {rack: r2}}
timeline:
  - {at: 0, submit: {name: resident, instances: 7, max_per: {node: 1}, resources: {cpu: 1}}}
  - at: 10
    submit:
      name: gang
      gang: true
      within: rack
      max_per: {node: 3}
      groups:
        - {name: server, instances: 2, resources: {cpu: 5}}
        - {name: worker, instances: 4, resources: {cpu: 2}}
until: 20
expect:
  - {job: gang, started: 10, nodes: [wide-0, wide-1]}
---
about: a gang of many members finds a tight placement on like nodes
# Each node takes 5+4+4. Two of the large members on one node would waste three cores.
nodes: [{name: host, count: 12, resources: {cpu: 13}}]
timeline:
  - at: 0
    submit:
      name: gang
      gang: true
      groups:
        - {name: server, instances: 12, resources: {cpu: 5}}
        - {name: worker, instances: 24, resources: {cpu: 4}}
until: 10
expect:
  - {job: gang, started: 0, runs: 36}
---
about: a gang that needs a tight placement preempts for it
nodes: [{name: host, count: 2, resources: {cpu: 13}}]
timeline:
  - {at: 0, submit: {name: low, instances: 2, resources: {cpu: 13}}}
  - at: 10
    submit:
      name: gang
      gang: true
      priority: 5
      groups:
        - {name: server, instances: 2, resources: {cpu: 5}}
        - {name: worker, instances: 4, resources: {cpu: 4}}
until: 100
expect:
  - {job: gang, started: 40, runs: 6}
---
about: the search for a large gang that has no placement ends, and holds nobody up
# The cores add up, but the members are all even and the nodes all odd, so each node wastes one.
nodes: [{name: host, count: 40, resources: {cpu: 21}}]
timeline:
  - at: 0
    submit:
      name: gang
      gang: true
      groups:
        - {name: a, instances: 20, resources: {cpu: 10}}
        - {name: b, instances: 30, resources: {cpu: 8}}
        - {name: c, instances: 40, resources: {cpu: 6}}
        - {name: d, instances: 31, resources: {cpu: 4}}
  - {at: 1, submit: {name: next, resources: {cpu: 1}, simulate: {duration: 10}}}
until: 1000
expect:
  - {job: gang, runs: 0}
  - {job: next, started: 1}

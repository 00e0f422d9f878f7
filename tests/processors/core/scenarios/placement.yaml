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

# One instance on every node, new ones included. Add `require` to choose the nodes.
kind: Job
name: load-logger
type: daemon
resources: {cpu: 0.05, memory: 16Mi}
command: while true; do echo "$PACELINE_NODE $(cat /proc/loadavg)"; sleep 10; done

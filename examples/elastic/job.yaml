# Set `workdir` to this folder, and use a `python` that has PyTorch and Paceline.
# On several nodes, all must see that folder and the checkpoints.
kind: Job
name: net
type: training
min_instances: 1
max_instances: 4
resources: {cpu: 1, memory: 1Gi}
workdir: /srv/paceline/examples/elastic
command: [python, train.py, /var/tmp/net-checkpoints, "1000"]
env: {OMP_NUM_THREADS: "1"}

# paceline apply -f examples/hello.yaml && paceline logs -f hello
kind: Job
name: hello
instances: 2
resources: {cpu: 0.5, memory: 64Mi}
command: echo "hello from instance $PACELINE_INSTANCE of $PACELINE_INSTANCES on $PACELINE_NODE"

# Three pods that start together, or not at all.
apiVersion: batch/v1
kind: Job
metadata: {name: trio}
spec:
  completions: 3
  parallelism: 3
  template:
    metadata:
      labels: {paceline/gang: trio, paceline/gang-size: "3"}
      annotations: {paceline/pool: /research}
    spec:
      schedulerName: paceline
      restartPolicy: Never
      containers:
        - name: main
          image: busybox
          command: [sleep, "60"]
          resources:
            requests: {cpu: 500m}

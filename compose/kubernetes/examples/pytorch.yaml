# The policy of /research gives it from one to eight workers. Name your own image and program.
apiVersion: kubeflow.org/v1
kind: PyTorchJob
metadata:
  name: resnet
  annotations: {paceline/pool: /research}
spec:
  elasticPolicy: {minReplicas: 1, maxReplicas: 8, rdzvBackend: c10d, maxRestarts: 100}
  pytorchReplicaSpecs:
    Worker:
      replicas: 1
      restartPolicy: OnFailure
      template:
        spec:
          schedulerName: paceline
          containers:
            - name: pytorch
              image: resnet-trainer
              command: [torchrun, train.py]
              resources:
                limits: {nvidia.com/gpu: 1}

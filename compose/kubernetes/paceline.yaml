# A whole cell in one pod, with its journal on a volume. Apply rbac.yaml first.
# Build the image from compose/Dockerfile, push it where your nodes can pull it, and name it below.
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: paceline, namespace: paceline}
spec:
  replicas: 1  # a cell takes one Kubernetes sink
  selector:
    matchLabels: {app: paceline}
  template:
    metadata:
      labels: {app: paceline}
    spec:
      serviceAccountName: paceline
      enableServiceLinks: false  # a Service named paceline would otherwise set PACELINE_ variables
      terminationGracePeriodSeconds: 60
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        fsGroup: 1000
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: paceline
          image: paceline:local
          # On Kafka, use: [serve, kubernetes, --kubeconfig, in-cluster, --broker, HOST:PORT]
          args: [up, --kubeconfig, in-cluster, --log-format, json]
          env:
            - {name: PACELINE_DATA, value: /data/cell}
            - {name: NUMBA_CACHE_DIR, value: /data/numba}
          resources:
            requests: {cpu: "1", memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /data}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 20Gi}

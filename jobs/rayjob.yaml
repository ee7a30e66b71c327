# UNTESTED: this manifest has not run on a Kubernetes cluster.
# It needs KubeRay 1.5.1 or later, an image with aso-ray installed (replace YOUR_IMAGE), a bucket
# (YOUR_BUCKET), and a secret `aso-ray-s3` with the variables AWS_ACCESS_KEY_ID,
# AWS_SECRET_ACCESS_KEY and AWS_REGION. Only the head gets that secret.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: aso-ray
spec:
  # With --resume, a retry after the head is lost goes on from the last checkpoint.
  entrypoint: >-
    aso-ray run video data.path=s3://YOUR_BUCKET/footage cluster.actors=4 cluster.gpus_per_actor=1
    cluster.wait_seconds=900 --out s3://YOUR_BUCKET/runs/aso-ray --resume
  backoffLimit: 3
  shutdownAfterJobFinishes: true
  runtimeEnvYAML: |
    env_vars:
      RAY_JOB_STOP_WAIT_TIME_S: "120"
  rayClusterSpec:
    rayVersion: "2.61.0"
    authOptions:
      mode: token
    headGroupSpec:
      rayStartParams:
        num-cpus: "0"  # the head's cores decode video; actors go to the workers
      template:
        spec:
          terminationGracePeriodSeconds: 120
          containers:
            - name: head
              image: YOUR_IMAGE
              env:
                - {name: RAY_USAGE_STATS_ENABLED, value: "0"}
              resources:
                limits: {cpu: "8", memory: 16Gi}
              envFrom:
                - secretRef: {name: aso-ray-s3}
    workerGroupSpecs:
      - groupName: gpus
        replicas: 4
        minReplicas: 4
        maxReplicas: 4
        rayStartParams: {}
        template:
          spec:
            containers:
              - name: worker
                image: YOUR_IMAGE
                resources:
                  limits: {cpu: "2", memory: 16Gi, nvidia.com/gpu: "1"}

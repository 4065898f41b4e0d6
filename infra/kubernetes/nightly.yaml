# Extraction every night, on a cluster that exists only while the job runs. See docs/cluster.md.
# Needs KubeRay 1.6 or later, with the feature gate RayCronJob.
apiVersion: ray.io/v1
kind: RayCronJob
metadata:
  name: spanmill-nightly
spec:
  schedule: "0 2 * * *"
  jobTemplate:
    entrypoint: spanmill extract /specs/extract-titles.yaml
    shutdownAfterJobFinishes: true
    activeDeadlineSeconds: 79200  # over before the next night's run, which takes up whatever is left
    # No retries: after a night with rejected documents a second run would find nothing wrong, and hide the failure.
    backoffLimit: 0
    rayClusterSpec:
      rayVersion: "2.61.0"
      authOptions:
        mode: token
      enableInTreeAutoscaling: true
      autoscalerOptions:
        idleTimeoutSeconds: 120
      headGroupSpec:
        rayStartParams:
          num-cpus: "0"  # the driver runs here, and no actor should
        template:
          spec:
            containers:
              - name: ray-head
                image: spanmill:0.1.0
                envFrom:
                  - secretRef:
                      name: spanmill-s3
                resources:
                  requests: {cpu: "2", memory: 8Gi}
                  limits: {cpu: "2", memory: 8Gi}
                volumeMounts:
                  - {name: specs, mountPath: /specs}
            volumes:
              - name: specs
                configMap:
                  name: spanmill-specs
      workerGroupSpecs:
        - groupName: gpu
          replicas: 0
          minReplicas: 0
          maxReplicas: 8
          rayStartParams: {}
          template:
            spec:
              tolerations:
                - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
              containers:
                - name: ray-worker
                  image: spanmill:0.1.0
                  envFrom:
                    - secretRef:
                        name: spanmill-s3
                  resources:
                    requests: {cpu: "6", memory: 24Gi, nvidia.com/gpu: "1"}
                    limits: {cpu: "6", memory: 24Gi, nvidia.com/gpu: "1"}

# KubeRay, with the image of ../Dockerfile. It has not been run by its authors.
# First: kubectl create secret generic strictserve --from-literal=STRICTSERVE_API_KEYS=...
apiVersion: ray.io/v1
kind: RayService
metadata:
  name: strictserve
spec:
  # A test keeps this equal to serve_config.yaml.
  serveConfigV2: |
    http_options:
      host: 0.0.0.0
      port: 8000
    applications:
      - name: strictserve
        import_path: deployments.app:build
        route_prefix: /
        args:
          ingress:
            autoscaling: {min_replicas: 2, max_replicas: 16}
          models:
            - model: Qwen/Qwen3-4B-Instruct-2507
              engine:
                max_model_len: 32768
                max_num_seqs: 128
              resources: {num_cpus: 4, num_gpus: 1}
              max_ongoing_requests: 128
              autoscaling:
                min_replicas: 1
                max_replicas: 8
                target_ongoing_requests: 64
                upscale_delay_s: 15
                downscale_delay_s: 600
  rayClusterConfig:
    rayVersion: "2.61.0"
    enableInTreeAutoscaling: true
    headGroupSpec:
      rayStartParams: {num-cpus: "0"}
      template:
        spec:
          containers:
            - name: head
              image: &image strictserve:0.1.0
              envFrom: &keys [{secretRef: {name: strictserve}}]
              resources:
                limits: {cpu: "4", memory: 16Gi}
    workerGroupSpecs:
      - groupName: ingress
        minReplicas: 1
        maxReplicas: 4
        rayStartParams: {}
        template:
          spec:
            containers:
              - name: worker
                image: *image
                envFrom: *keys
                resources:
                  limits: {cpu: "4", memory: 16Gi}
      - groupName: gpu
        minReplicas: 1
        maxReplicas: 8
        rayStartParams: {}
        template:
          spec:
            containers:
              - name: worker
                image: *image
                envFrom: *keys
                resources:
                  limits: {cpu: "6", memory: 32Gi, nvidia.com/gpu: "1"}

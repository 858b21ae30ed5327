# KubeRay 1.5.1 or later, with the image of ../Dockerfile. It has not been run by its authors.
# First: kubectl create secret generic strictserve --from-literal=STRICTSERVE_API_KEYS=...
apiVersion: ray.io/v1
kind: RayService
metadata:
  name: strictserve
spec:
  # A replaced cluster is kept for longer than `request_timeout_s`, so that its requests finish.
  rayClusterDeletionDelaySeconds: 660
  # A test keeps this equal to serve_config.yaml.
  serveConfigV2: |
    http_options:
      host: 0.0.0.0
      port: 8000
    applications:
      - name: strictserve
        import_path: deployments.app:build
        route_prefix: /
        logging_config: {enable_access_log: false}  # the proxy logs each request already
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
    authOptions: {mode: token}  # KubeRay makes the token, without which no node starts
    enableInTreeAutoscaling: true
    autoscalerOptions: {version: v2}  # v1 ignores label selectors
    headGroupSpec:
      # The image asks for every GPU of its host, so pods that reserve none must say so.
      rayStartParams: {num-cpus: "0", num-gpus: "0"}
      template:
        spec:
          terminationGracePeriodSeconds: &grace 930  # longer than the drain below
          containers:
            - name: head
              image: &image strictserve:0.1.0
              envFrom: &keys [{secretRef: {name: strictserve}}]
              env: &drain
                # A stopping pod gets 300 s for replacements to start, then `request_timeout_s`.
                - {name: RAY_GRACEFUL_SHUTDOWN_DRAIN_TIMEOUT_S, value: "900"}
              ports:
                - {name: gcs-server, containerPort: 6379}
                - {name: dashboard, containerPort: 8265}
                - {name: serve, containerPort: 8000}
              resources:
                limits: {cpu: "4", memory: 16Gi}
    # Each group may grow past its replicas' maximum: a replacement starts before the old one stops.
    workerGroupSpecs:
      - groupName: ingress
        minReplicas: 1
        maxReplicas: 5
        rayStartParams: {num-gpus: "0"}
        template:
          spec:
            terminationGracePeriodSeconds: *grace
            containers:
              - name: worker
                image: *image
                envFrom: *keys
                env: *drain
                resources:
                  limits: {cpu: "4", memory: 16Gi}
      - groupName: gpu
        minReplicas: 1
        maxReplicas: 10
        rayStartParams: {}
        template:
          spec:
            terminationGracePeriodSeconds: *grace
            containers:
              - name: worker
                image: *image
                envFrom: *keys
                env: *drain
                resources:
                  limits: {cpu: "6", memory: 32Gi, nvidia.com/gpu: "1"}
                volumeMounts: [{name: shared-memory, mountPath: /dev/shm}]
            volumes:
              - name: shared-memory  # for Ray's object store and vLLM's workers
                emptyDir: {medium: Memory, sizeLimit: 16Gi}

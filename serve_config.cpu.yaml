# The CPU twin of serve_config.yaml. docs/operations.md says how to keep Ray on one machine.
http_options:
  host: 127.0.0.1
  port: 8000
applications:
  - name: strictserve
    import_path: deployments.app:build
    route_prefix: /
    logging_config: {enable_access_log: false}  # the proxy logs each request already
    args:
      ingress:
        num_cpus: 0
        autoscaling: {min_replicas: 1, max_replicas: 2}
      models:
        - model: HuggingFaceTB/SmolLM2-135M-Instruct
          engine:
            dtype: float32
            enforce_eager: true
            max_model_len: 4096
          env: {VLLM_CPU_KVCACHE_SPACE: "1"}
          resources: {num_cpus: 1, num_gpus: 0}
          autoscaling: {min_replicas: 1, max_replicas: 2}

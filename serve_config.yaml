# Production: `serve run serve_config.yaml` on a Ray cluster with GPUs.
# Every key under `args` is described in docs/configuration.md.
http_options:
  host: 0.0.0.0  # so it needs a key in STRICTSERVE_API_KEYS, or `allow_anonymous: true` below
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

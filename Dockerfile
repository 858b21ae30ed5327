# One image for the head and the workers of a cluster. It has not been built or run by its authors.
# vLLM compiles kernels while it runs, so this is the `devel` image of the CUDA that torch pins.
FROM nvidia/cuda:13.0.3-devel-ubuntu24.04

# Those kernels also need a C++ compiler and Python's headers. KubeRay's probes run wget in bash.
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends \
        bash ca-certificates g++ python3-dev python3-venv wget \
    && rm -rf /var/lib/apt/lists/*

# GKE mounts the host's driver at /usr/local/nvidia. The toolkit's libraries are left off the
# library path, where they would shadow the ones that come with torch.
ENV CUDA_HOME=/usr/local/cuda \
    LD_LIBRARY_PATH=/usr/local/nvidia/lib64 \
    PATH=/opt/venv/bin:/usr/local/nvidia/bin:/usr/local/cuda/bin:$PATH

WORKDIR /app
COPY pyproject.toml README.md strictserve.py ./
COPY constraints constraints
COPY deployments deployments
COPY processors processors
RUN python3 -m venv /opt/venv \
    && pip install --no-cache-dir --constraint constraints/gpu.txt uv \
    && uv pip install --python /opt/venv/bin/python --no-cache --compile-bytecode \
        --constraint constraints/gpu.txt '.[gpu]'
COPY serve_config.yaml ./

ENV RAY_SERVE_THROUGHPUT_OPTIMIZED=1 \
    RAY_SERVE_PROXY_USE_GRPC=1 \
    RAY_SERVE_HTTP_PROXY_CALLBACK_IMPORT_PATH=deployments.ingress.proxy.middlewares \
    RAY_SERVE_ENABLE_DIRECT_INGRESS=0 \
    RAY_SERVE_REPLICA_GRPC_MAX_MESSAGE_LENGTH=268435456 \
    RAY_SERVE_REQUEST_PATH_LOG_BUFFER_SIZE=1 \
    RAY_SERVE_METRICS_EXPORT_INTERVAL_MS=1000 \
    RAY_SERVE_PROXY_GC_THRESHOLD=10000 \
    RAY_worker_niceness=0 \
    RAY_USAGE_STATS_ENABLED=0 \
    VLLM_NO_USAGE_STATS=1
EXPOSE 8000

# The base image's entry point prints a banner into the output of every command.
ENTRYPOINT []
# With no cluster to join, `serve run` starts one of a single node, and makes its token.
CMD ["serve", "run", "serve_config.yaml"]

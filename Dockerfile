# One image for the head and the workers of a cluster. It has not been built or run by its authors.
FROM python:3.11-bookworm
WORKDIR /app
COPY pyproject.toml constraints.txt README.md ./
COPY deployments deployments
COPY processors processors
RUN pip install --no-cache-dir uv \
    && uv pip install --system --no-cache --compile-bytecode --constraint constraints.txt '.[gpu]'
COPY serve_config.yaml ./
ENV RAY_SERVE_THROUGHPUT_OPTIMIZED=1 \
    RAY_SERVE_PROXY_USE_GRPC=1 \
    RAY_SERVE_ENABLE_DIRECT_INGRESS=0 \
    RAY_SERVE_REPLICA_GRPC_MAX_MESSAGE_LENGTH=268435456 \
    RAY_SERVE_REQUEST_PATH_LOG_BUFFER_SIZE=1 \
    RAY_worker_niceness=0 \
    RAY_USAGE_STATS_ENABLED=0 \
    VLLM_NO_USAGE_STATS=1
EXPOSE 8000
CMD ["serve", "run", "serve_config.yaml"]

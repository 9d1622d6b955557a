# docker compose -f docker-compose.yml -f docker-compose.gpu.yml up --build
services:
  gadserve:
    build:
      args:
        BASE: vllm/vllm-openai:${VLLM_VERSION:-v0.32.0}
    image: gadserve:gpu
    shm_size: 16gb
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: all
              capabilities: [gpu]

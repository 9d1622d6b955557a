# gadserve on the CPU, with Prometheus and Grafana. For a GPU, add docker-compose.gpu.yml.
name: gadserve

services:
  gadserve:
    build:
      context: .
      args:
        BASE: vllm/vllm-openai-cpu:${VLLM_VERSION:-v0.32.0}
    image: gadserve:cpu
    command: ${MODEL:-} --shutdown-timeout 30 ${GAD_ARGS:-}
    environment:
      - HF_TOKEN
      - VLLM_API_KEY
    ports:
      - 127.0.0.1:8000:8000
    volumes:
      - models:/home/gad/.cache
    shm_size: 4gb
    stop_grace_period: 45s
    restart: unless-stopped

  prometheus:
    image: prom/prometheus:v3.5.0
    ports:
      - 127.0.0.1:9090:9090
    volumes:
      - ./deploy/prometheus:/etc/prometheus:ro
      - metrics:/prometheus
    restart: unless-stopped

  grafana:
    image: grafana/grafana:12.3.1
    environment:
      # A read-only view with no account, so there is no default password to forget.
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Viewer
      GF_AUTH_BASIC_ENABLED: "false"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/gadserve.json
    ports:
      - 127.0.0.1:3000:3000
    volumes:
      - ./deploy/grafana/provisioning:/etc/grafana/provisioning:ro
      - ./deploy/grafana/dashboards:/etc/grafana/dashboards:ro
    depends_on:
      - prometheus
    restart: unless-stopped

volumes:
  models:
  metrics:

# For a CPU: --build-arg BASE=vllm/vllm-openai-cpu:v0.32.0
ARG BASE=vllm/vllm-openai:v0.32.0
FROM ${BASE}

COPY pyproject.toml README.md /opt/gadserve/
COPY grammars /opt/gadserve/grammars
COPY client /opt/gadserve/client
COPY server /opt/gadserve/server
# No extra is named, so the image keeps its own build of vLLM.
# The base image holds NCCL above torch's pin through UV_OVERRIDE, which pip would ignore.
# pip builds the wheel, since an older uv cannot read our pyproject.toml.
RUN python3 -m pip wheel --no-cache-dir --no-deps --wheel-dir /tmp/wheel /opt/gadserve \
    && uv pip install --no-cache --python "$(command -v python3)" /tmp/wheel/*.whl \
    && rm -r /tmp/wheel

# A new volume takes the owner of the directory that it covers, so the cache must exist.
RUN useradd --uid 10001 --user-group --no-create-home --home-dir /home/gad gad \
    && install -d -o gad -g gad /home/gad /home/gad/.cache
ENV HOME=/home/gad HF_HOME=/home/gad/.cache/huggingface
USER 10001:10001
WORKDIR /home/gad

EXPOSE 8000
HEALTHCHECK --interval=15s --timeout=5s --start-period=20m \
    CMD ["python3", "-c", "import http.client as h; c = h.HTTPConnection('127.0.0.1', 8000); c.request('GET', '/health'); raise SystemExit(c.getresponse().status != 200)"]
ENTRYPOINT ["gad", "serve"]
CMD []

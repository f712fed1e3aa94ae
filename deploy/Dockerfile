# The `memstore` command; by default a worker. From the project's root:
#   docker build -f deploy/Dockerfile -t memstore:0.1.0 .
FROM python:3.13-slim AS build
WORKDIR /src
COPY pyproject.toml README.md LICENSE ./
COPY memstore memstore
COPY workers workers
RUN python -m venv /opt/memstore && /opt/memstore/bin/pip install --no-cache-dir ".[archive,encryption,openai]"

FROM python:3.13-slim
COPY --from=build /opt/memstore /opt/memstore
# The metrics listen on every address of the container, which is reachable only where it is published.
ENV PATH=/opt/memstore/bin:$PATH \
    HOME=/app \
    PYTHONUNBUFFERED=1 \
    MEMSTORE_LOG_FORMAT=json \
    MEMSTORE_METRICS_HOST=0.0.0.0 \
    MEMSTORE_METRICS_PORT=9464
# A module copied here can be named as `--summarizer module:object`.
WORKDIR /app
USER 10001:10001
EXPOSE 9464
HEALTHCHECK --interval=15s --timeout=10s --start-period=30s \
    CMD ["python", "-c", "import http.client as h, os; c = h.HTTPConnection('127.0.0.1', int(os.environ['MEMSTORE_METRICS_PORT'])); c.request('GET', '/healthz'); raise SystemExit(c.getresponse().status != 200)"]
ENTRYPOINT ["memstore"]
CMD ["worker"]

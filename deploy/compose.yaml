# Redis and workers on one host. docs/deployment.md says how to make the passwords, in .env beside this.
#   docker compose -f deploy/compose.yaml up --detach --scale worker=4
name: memstore

x-confined: &confined
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-memstore: &memstore
  <<: *confined
  build:
    context: ..
    dockerfile: deploy/Dockerfile
  init: true
  networks: [redis, outside]
  depends_on:
    redis:
      condition: service_healthy

x-summaries: &summaries
  ANTHROPIC_API_KEY: ${ANTHROPIC_API_KEY:-}
  OPENAI_API_KEY: ${OPENAI_API_KEY:-}
  OPENAI_BASE_URL: ${OPENAI_BASE_URL:-}
  MEMSTORE_SUMMARIZER: ${MEMSTORE_SUMMARIZER:-anthropic}
  MEMSTORE_SUMMARY_MODEL: ${MEMSTORE_SUMMARY_MODEL:-}
  MEMSTORE_SUMMARY_TIMEOUT: "120"

# Both are off unless .env has them. Agents need the same values.
x-storage: &storage
  MEMSTORE_ENCRYPTION_KEYS:
  MEMSTORE_ARCHIVE_URL: ${MEMSTORE_ARCHIVE_URL:-}
  AWS_ACCESS_KEY_ID:
  AWS_SECRET_ACCESS_KEY:
  AWS_REGION:
  AWS_ENDPOINT_URL:

services:
  redis:
    <<: *confined
    image: redis:8
    user: redis
    entrypoint: [sh, /etc/memstore/start.sh]
    working_dir: /data
    environment:
      REDIS_AGENT_PASSWORD: ${REDIS_AGENT_PASSWORD:?see docs/deployment.md}
      REDIS_WORKER_PASSWORD: ${REDIS_WORKER_PASSWORD:?see docs/deployment.md}
      REDIS_OPERATOR_PASSWORD: ${REDIS_OPERATOR_PASSWORD:?see docs/deployment.md}
      REDIS_ADMIN_PASSWORD: ${REDIS_ADMIN_PASSWORD:?see docs/deployment.md}
      MEMSTORE_ARCHIVE_URL: ${MEMSTORE_ARCHIVE_URL:-}  # It only decides the workers' rights.
    volumes:
      - ./redis:/etc/memstore:ro
      - data:/data
    networks: [redis]  # No port is published. Agents join the network memstore_redis.
    healthcheck:
      test:
        - CMD-SHELL
        - REDISCLI_AUTH=$$REDIS_OPERATOR_PASSWORD redis-cli --user operator PING | grep -q PONG
      interval: 5s
      start_period: 5m
    mem_limit: 2g
    stop_grace_period: 60s
    restart: unless-stopped

  worker:
    <<: *memstore
    environment:
      <<: [*summaries, *storage]
      MEMSTORE_REDIS_URL: redis://worker:${REDIS_WORKER_PASSWORD:?see docs/deployment.md}@redis:6379
      MEMSTORE_CONCURRENCY: ${MEMSTORE_CONCURRENCY:-16}
    deploy:
      replicas: 2
    mem_limit: 512m
    stop_grace_period: 150s  # MEMSTORE_SUMMARY_TIMEOUT, and time to commit.
    restart: unless-stopped

  # The operator's commands: docker compose -f deploy/compose.yaml run --rm cli doctor
  cli:
    <<: *memstore
    profiles: [tools]
    command: [--help]
    environment:
      <<: [*summaries, *storage]
      MEMSTORE_REDIS_URL: redis://operator:${REDIS_OPERATOR_PASSWORD:?see docs/deployment.md}@redis:6379
      MEMSTORE_LOG_FORMAT: text
    tmpfs: [/tmp]
    healthcheck:
      disable: true

networks:
  redis:
    internal: true
  outside: {}  # The way out to the model's API and the archive.

volumes:
  data: {}

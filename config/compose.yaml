# The API, two workers, Redis and PostgreSQL. From this folder:
#
#   1. Edit fairdraw.toml.
#   2. Write .env, with the providers' keys and two passwords that are safe in a URL (openssl rand -hex 24):
#        POSTGRES_PASSWORD=...
#        REDIS_PASSWORD=...
#        OPENAI_API_KEY=...
#        FAIRDRAW_REPOS__APP__URL=https://USER:TOKEN@git.example.com/acme/app.git   (if it is private)
#   3. docker compose up --build --detach --wait
#   4. docker compose exec api fairdraw token create NAME --role admin
name: fairdraw

x-fairdraw: &fairdraw
  build: ..
  env_file: .env
  environment:
    FAIRDRAW_CONFIG: /config/fairdraw.toml
    FAIRDRAW_DATABASE_URL: postgresql://fairdraw:${POSTGRES_PASSWORD:?set it in .env}@postgres/fairdraw
    FAIRDRAW_REDIS_URL: redis://:${REDIS_PASSWORD:?set it in .env}@redis
  depends_on:
    postgres: {condition: service_healthy}
    redis: {condition: service_healthy}
  init: true
  restart: unless-stopped
  stop_grace_period: 45s # a worker waits for the calls in flight, and then stores them
  read_only: true
  tmpfs: ["/tmp:exec,mode=1777"] # code targets are checked out and run here
  cap_drop: [ALL] # the sandbox of code targets needs none
  security_opt: ["no-new-privileges:true"]

services:
  api:
    <<: *fairdraw
    ports: ["127.0.0.1:8000:8000"] # tokens travel in headers: put a proxy with TLS in front
    volumes: ["./fairdraw.toml:/config/fairdraw.toml:ro", "mirrors:/data"]
    healthcheck:
      test:
        - CMD
        - python3
        - -c
        - from http.client import HTTPConnection as C; c = C("127.0.0.1", 8000); c.request("GET", "/readyz"); exit(c.getresponse().status != 200)
      interval: 10s
      timeout: 5s
      start_period: 30s

  # It listens on no port. It exits when a part of it fails, and a stuck one loses its leases to the others.
  worker:
    <<: *fairdraw
    command: [worker]
    volumes: ["./fairdraw.toml:/config/fairdraw.toml:ro", "setups:/data"]
    deploy:
      replicas: 2
      resources:
        limits: {memory: 4G, pids: 4096} # code targets count towards these

  redis:
    image: redis:8-alpine
    user: redis
    # Nothing is saved: the database can rebuild all that Redis holds.
    command: [redis-server, --save, "", --requirepass, "${REDIS_PASSWORD:?set it in .env}"]
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?set it in .env}
    restart: unless-stopped
    healthcheck:
      test: [CMD-SHELL, redis-cli ping | grep -q PONG]
      interval: 5s

  postgres:
    image: postgres:17-alpine
    environment:
      POSTGRES_USER: fairdraw
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in .env}
    volumes: ["ledger:/var/lib/postgresql/data"]
    restart: unless-stopped
    healthcheck:
      # Over TCP, which the temporary server of the first start does not answer.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, fairdraw]
      interval: 5s
      start_period: 30s

volumes:
  ledger: # the only one to back up
  mirrors:
  setups:

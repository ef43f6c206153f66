# One container for each service. First make its tokens: `askew tokens .env`. See docs/security.md.
# For the profile `cluster`, see docs/cluster.md.
name: askew

# Whoever reaches Dask can run code in its workers and in the modeler, so they take only the holders of one key.
x-dask-tls: &dask-tls
  DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION: "True"
  DASK_DISTRIBUTED__COMM__TLS__CA_FILE: /keys/dask.pem
  DASK_DISTRIBUTED__COMM__TLS__CLIENT__CERT: /keys/dask.pem
  DASK_DISTRIBUTED__COMM__TLS__SCHEDULER__CERT: /keys/dask.pem
  DASK_DISTRIBUTED__COMM__TLS__WORKER__CERT: /keys/dask.pem

x-service: &service
  build: .
  restart: unless-stopped
  init: true
  cap_drop: [ALL]
  security_opt: [no-new-privileges:true]
  stop_grace_period: 30s
  environment:
    <<: *dask-tls
    ASKEW_INGEST_ADDRESS: ingest:7700
    ASKEW_MODELER_ADDRESS: modeler:7701
    ASKEW_DETECTOR_ADDRESS: detector:7702
    ASKEW_ALERTER_ADDRESS: alerter:7703
    ASKEW_CONSOLE_ADDRESS: console:7705
    ASKEW_CONSOLE_HOSTS: console
    ASKEW_WRITE_TOKENS: ${ASKEW_WRITE_TOKENS:-}
    ASKEW_READ_TOKENS: ${ASKEW_READ_TOKENS:-}${ASKEW_WORKER_TOKEN:+,${ASKEW_WORKER_TOKEN}}
    ASKEW_ADMIN_TOKENS: ${ASKEW_ADMIN_TOKENS:?run `askew tokens .env` first}
    ASKEW_SERVICE_TOKENS: ${ASKEW_SERVICE_TOKENS:?run `askew tokens .env` first}
    # Calls stay on this machine: on the project's own network, and on ports that are published on loopback.
    # Before you publish one further, put certificates in place of this.
    ASKEW_TLS: "off"
    # These are empty, and the services embedded, until .env has a password for the cluster.
    ASKEW_NATS_URL: ${ASKEW_CLUSTER_PASSWORD:+nats://askew:${ASKEW_CLUSTER_PASSWORD}@nats:4222}
    ASKEW_POSTGRES_URL: ${ASKEW_CLUSTER_PASSWORD:+postgresql://askew:${ASKEW_CLUSTER_PASSWORD}@postgres/askew}
    ASKEW_DASK_ADDRESS: ${ASKEW_CLUSTER_PASSWORD:+tls://dask:8786}

x-replica: &replica
  <<: *service
  profiles: [cluster]
  healthcheck: {disable: true}

x-dask: &dask
  <<: *replica
  volumes: ["dask-key:/keys:ro"]
  depends_on: {dask-key: {condition: service_completed_successfully}}

x-nats: &nats
  image: nats:2.11-alpine
  profiles: [cluster]
  restart: unless-stopped
  configs: [nats.conf]
  networks: {default: {aliases: [nats]}}

x-health: &health
  interval: 15s
  timeout: 10s
  start_period: 60s

services:
  ingest:
    <<: *service
    command: [serve, --only, ingest, --host, 0.0.0.0, --port, "7700", --data, /data]
    ports: ["127.0.0.1:7700:7700", "127.0.0.1:7704:7704"]
    volumes: ["ingest:/data"]
    healthcheck:
      <<: *health
      test: [CMD, askew, status, --only, ingest]

  modeler:
    <<: *service
    command: [serve, --only, modeler, --host, 0.0.0.0, --port, "7700", --data, /data]
    ports: ["127.0.0.1:7701:7701"]
    volumes: ["modeler:/data", "dask-key:/keys:ro"]
    healthcheck:
      <<: *health
      test: [CMD, askew, status, --only, modeler]

  detector:
    <<: *service
    command: [serve, --only, detector, --host, 0.0.0.0, --port, "7700", --data, /data]
    ports: ["127.0.0.1:7702:7702"]
    volumes: ["detector:/data"]
    healthcheck:
      <<: *health
      test: [CMD, askew, status, --only, detector]

  alerter:
    <<: *service
    command: [serve, --only, alerter, --host, 0.0.0.0, --port, "7700", --data, /data]
    ports: ["127.0.0.1:7703:7703"]
    volumes: ["alerter:/data"]
    healthcheck:
      <<: *health
      test: [CMD, askew, status, --only, alerter]

  console:
    <<: *service
    command: [serve, --only, console, --host, 0.0.0.0, --port, "7700", --data, /data]
    ports: ["127.0.0.1:7705:7705"]
    healthcheck:
      <<: *health
      test: [CMD, askew, status, --only, console]

  # Each shares the name of the service above, so callers find both. Add more with --scale.
  more-ingest:
    <<: *replica
    command: [serve, --only, ingest, --host, 0.0.0.0, --port, "7700", --data, /data]
    networks: {default: {aliases: [ingest]}}

  more-modeler:
    <<: *replica
    command: [serve, --only, modeler, --host, 0.0.0.0, --port, "7700", --data, /data]
    networks: {default: {aliases: [modeler]}}
    volumes: ["dask-key:/keys:ro"]

  more-detector:
    <<: *replica
    command: [serve, --only, detector, --host, 0.0.0.0, --port, "7700", --data, /data]
    networks: {default: {aliases: [detector]}}

  more-alerter:
    <<: *replica
    command: [serve, --only, alerter, --host, 0.0.0.0, --port, "7700", --data, /data]
    networks: {default: {aliases: [alerter]}}

  nats-1:
    <<: *nats
    command: [--config, /nats.conf, --name, nats-1]
    volumes: ["nats-1:/data"]

  nats-2:
    <<: *nats
    command: [--config, /nats.conf, --name, nats-2]
    volumes: ["nats-2:/data"]

  nats-3:
    <<: *nats
    command: [--config, /nats.conf, --name, nats-3]
    volumes: ["nats-3:/data"]

  postgres:
    image: postgres:17
    profiles: [cluster]
    restart: unless-stopped
    command: [postgres, -c, max_connections=300]
    environment:
      POSTGRES_USER: askew
      POSTGRES_PASSWORD: ${ASKEW_CLUSTER_PASSWORD:-}
    volumes: ["postgres:/var/lib/postgresql/data"]

  dask-key:
    <<: *replica
    restart: "no"
    entrypoint: [sh, -c]
    command:
      - >-
        umask 077; test -s /keys/dask.pem ||
        openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 36500 -subj /CN=dask
        -addext keyUsage=digitalSignature,keyCertSign -keyout - -out - > /keys/dask.pem
    environment: {}
    volumes: ["dask-key:/keys"]

  # Dask serves HTTP even with no dashboard.
  dask:
    <<: *dask
    entrypoint: [dask, scheduler, --no-dashboard, --dashboard-address, "127.0.0.1:0"]
    command: [--protocol, tls, --port, "8786"]
    environment: *dask-tls

  dask-worker:
    <<: *dask
    entrypoint: [dask, worker, --no-dashboard, --dashboard-address, "127.0.0.1:0"]
    command: ["tls://dask:8786", --nthreads, "1"]
    deploy: {replicas: 2}
    environment:
      <<: *dask-tls
      ASKEW_TOKEN: ${ASKEW_WORKER_TOKEN:-}
      ASKEW_TLS: "off"

configs:
  nats.conf:
    content: |
      # A write is acknowledged only once it is on the disks of a quorum.
      jetstream { store_dir: /data, sync_interval: always }
      authorization { user: askew, password: "${ASKEW_CLUSTER_PASSWORD:-}" }
      cluster {
        name: askew
        port: 6222
        authorization { user: route, password: "${ASKEW_CLUSTER_PASSWORD:-}" }
        routes: [
          "nats://route:${ASKEW_CLUSTER_PASSWORD:-}@nats-1:6222"
          "nats://route:${ASKEW_CLUSTER_PASSWORD:-}@nats-2:6222"
          "nats://route:${ASKEW_CLUSTER_PASSWORD:-}@nats-3:6222"
        ]
      }

volumes:
  dask-key:
  nats-1:
  nats-2:
  nats-3:
  postgres:
  ingest:
  modeler:
  detector:
  alerter:

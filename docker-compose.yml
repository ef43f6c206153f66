# One container for each service. First make its tokens: `askew tokens .env`. See docs/security.md.
name: askew

x-service: &service
  build: .
  restart: unless-stopped
  init: true
  cap_drop: [ALL]
  security_opt: [no-new-privileges:true]
  stop_grace_period: 30s
  environment:
    ASKEW_INGEST_ADDRESS: ingest:7700
    ASKEW_MODELER_ADDRESS: modeler:7701
    ASKEW_DETECTOR_ADDRESS: detector:7702
    ASKEW_ALERTER_ADDRESS: alerter:7703
    ASKEW_CONSOLE_ADDRESS: console:7705
    ASKEW_CONSOLE_HOSTS: console
    ASKEW_WRITE_TOKENS: ${ASKEW_WRITE_TOKENS:-}
    ASKEW_READ_TOKENS: ${ASKEW_READ_TOKENS:-}
    ASKEW_ADMIN_TOKENS: ${ASKEW_ADMIN_TOKENS:?run `askew tokens .env` first}
    ASKEW_SERVICE_TOKENS: ${ASKEW_SERVICE_TOKENS:?run `askew tokens .env` first}
    # Calls stay on this machine: on the project's own network, and on ports that are published on loopback.
    # Before you publish one further, put certificates in place of this.
    ASKEW_TLS: "off"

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
    volumes: ["modeler:/data"]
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

volumes:
  ingest:
  modeler:
  detector:
  alerter:

# Kafka and every Paceline role. See docs/operations.md.
#
#   export PACELINE_TOKEN=$(openssl rand -hex 24) PACELINE_LOG_TOKEN=$(openssl rand -hex 24)
#   export PACELINE_URL=http://127.0.0.1:7420
#   docker compose -f compose/compose.yaml up --build --detach
name: paceline

x-role: &role
  build:
    context: ..
    dockerfile: compose/Dockerfile
  init: true
  restart: unless-stopped
  stop_grace_period: 30s
  depends_on:
    kafka:
      condition: service_healthy
  environment:
    PACELINE_BROKER: kafka:19092

# An admin's task can read its agent's environment, so agents get only the token that opens task output.
x-agent: &agent
  <<: *role
  # Docker's defaults forbid the user namespace, the mounts and the /proc with which an agent confines users' jobs.
  security_opt: [seccomp=unconfined, apparmor=unconfined, systempaths=unconfined, no-new-privileges=true]
  cap_drop: [ALL]
  environment: &agent-environment
    PACELINE_BROKER: kafka:19092
    PACELINE_LOG_TOKEN: ${PACELINE_LOG_TOKEN:?set PACELINE_LOG_TOKEN to a second long random text}

services:
  kafka:
    image: apache/kafka:4.1.1
    restart: unless-stopped
    ports:
      - 127.0.0.1:9092:9092
    volumes:
      - kafka:/var/lib/kafka/data
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:19093
      KAFKA_LISTENERS: ROLES://:19092,HOST://:9092,CONTROLLER://localhost:19093
      KAFKA_ADVERTISED_LISTENERS: ROLES://kafka:19092,HOST://127.0.0.1:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: ROLES:PLAINTEXT,HOST:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: ROLES
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-broker-api-versions.sh, --bootstrap-server, "kafka:19092"]
      interval: 10s
      timeout: 20s
      retries: 12

  # One leads and one stands by. Both dispatch, and they divide the heartbeats, so either may be lost.
  scheduler-1:
    <<: *role
    hostname: scheduler-1
    command: [serve, scheduler, liveness, dispatcher, --host, 0.0.0.0, --metrics-port, "7421"]
    volumes:
      - scheduler-1:/data
  scheduler-2:
    <<: *role
    hostname: scheduler-2
    command: [serve, scheduler, liveness, dispatcher, --host, 0.0.0.0, --metrics-port, "7421"]
    volumes:
      - scheduler-2:/data

  api:
    <<: *role
    environment:
      <<: *agent-environment
      PACELINE_TOKEN: ${PACELINE_TOKEN:?set PACELINE_TOKEN to a long random text}
    command: [serve, api, --host, 0.0.0.0, --port, "7420", --metrics-port, "7421"]
    ports:
      - 127.0.0.1:7420:7420
    volumes:
      - api:/data
    healthcheck:
      test: [CMD, paceline, status]
      interval: 10s
      timeout: 20s
      start_period: 1m

  # Tasks run inside their agent's container, so they end with it.
  agent-1:
    <<: *agent
    command: [serve, agent, --node, agent-1, --address, agent-1, --host, 0.0.0.0, --cpu, "2", --memory, 2Gi, --metrics-port, "7421"]
    volumes:
      - agent-1:/data
  agent-2:
    <<: *agent
    command: [serve, agent, --node, agent-2, --address, agent-2, --host, 0.0.0.0, --cpu, "2", --memory, 2Gi, --metrics-port, "7421"]
    volumes:
      - agent-2:/data

  # With --profile monitoring. See docs/monitoring.md.
  prometheus:
    image: prom/prometheus:v3.5.0
    profiles: [monitoring]
    restart: unless-stopped
    command: [--config.file=/etc/paceline/prometheus.yaml, --storage.tsdb.path=/prometheus]
    ports:
      - 127.0.0.1:9090:9090
    volumes:
      - ./prometheus.yaml:/etc/paceline/prometheus.yaml:ro
      - ./alerts.yaml:/etc/paceline/alerts.yaml:ro
      - prometheus:/prometheus
  grafana:
    image: grafana/grafana:12.1.0
    profiles: [monitoring]
    restart: unless-stopped
    ports:
      - 127.0.0.1:3000:3000
    volumes:
      - ./grafana/datasource.yaml:/etc/grafana/provisioning/datasources/paceline.yaml:ro
      - ./grafana/provider.yaml:/etc/grafana/provisioning/dashboards/paceline.yaml:ro
      - ./grafana/paceline.json:/etc/grafana/dashboards/paceline.json:ro

volumes:
  prometheus:
  kafka:
  scheduler-1:
  scheduler-2:
  api:
  agent-1:
  agent-2:

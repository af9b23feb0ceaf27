# Three brokers, two coordinators, any number of workers, Prometheus and Grafana. See docs/reference/deployment.md.
name: acpq

x-broker: &broker
  image: nats:2.15.1-alpine
  working_dir: /etc/acpq
  command: [nats-server, --config, nats.conf, --store_dir, /data, --http_port, "8222"]
  healthcheck:
    test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8222/healthz"]
    interval: 10s
    start_period: 1m
  restart: unless-stopped

x-role: &role
  build: &build
    context: ..
    dockerfile: deploy/Dockerfile
    args: &arguments
      UID: ${ACPQ_UID:?set ACPQ_UID to the id of the user who owns deploy/cluster}
  environment:
    ACPQ_CLUSTER: /run/secrets/cluster
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  broker-1:
    <<: *broker
    volumes: ["./cluster/broker-1:/etc/acpq:ro", "broker-1:/data"]
  broker-2:
    <<: *broker
    volumes: ["./cluster/broker-2:/etc/acpq:ro", "broker-2:/data"]
  broker-3:
    <<: *broker
    volumes: ["./cluster/broker-3:/etc/acpq:ro", "broker-3:/data"]

  coordinator:
    <<: *role
    command: [coordinator, --metrics-port, "9464", --metrics-host, 0.0.0.0, --log-format, json]
    secrets: [{source: coordinator, target: cluster}]
    deploy: {replicas: 2}
    restart: unless-stopped

  worker:
    <<: *role
    build:
      <<: *build
      target: agent
      args:
        <<: *arguments
        AGENT: ${ACPQ_AGENT:-codex}
    command: [worker, --slots, "4", --metrics-port, "9464", --metrics-host, 0.0.0.0, --log-format, json]
    secrets: [{source: worker, target: cluster}]
    env_file: [{path: agents.env, required: false}]
    deploy: {replicas: 2}
    # Stopping goes in the reverse order, so a worker that drains can still report.
    depends_on: [broker-1, broker-2, broker-3, coordinator]
    # A step's default timeout is 15 minutes.
    stop_grace_period: 16m
    restart: unless-stopped

  client:
    <<: *role
    command: [workers]
    secrets: [{source: client, target: cluster}]
    profiles: [client]

  prometheus:
    image: prom/prometheus:v3.5.0
    volumes: ["./prometheus:/etc/prometheus:ro", "prometheus:/prometheus"]
    ports: ["127.0.0.1:9090:9090"]
    restart: unless-stopped

  grafana:
    image: grafana/grafana:12.1.0
    # Anyone who reaches it may look, and there is no account that could change anything.
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_AUTH_BASIC_ENABLED: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/fleet.json
    volumes:
      - ./grafana/provisioning:/etc/grafana/provisioning:ro
      - ./grafana/dashboards:/etc/grafana/dashboards:ro
    ports: ["127.0.0.1:3000:3000"]
    depends_on: [prometheus]
    restart: unless-stopped

secrets:
  client: {file: ./cluster/client.json}
  coordinator: {file: ./cluster/coordinator.json}
  worker: {file: ./cluster/worker.json}

volumes:
  broker-1:
  broker-2:
  broker-3:
  prometheus:

# Three brokers, two coordinators and any number of workers. See docs/deployment.md.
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
  build:
    context: ..
    dockerfile: deploy/Dockerfile
    args:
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
    command: [coordinator]
    secrets: [{source: coordinator, target: cluster}]
    deploy: {replicas: 2}
    restart: unless-stopped

  worker:
    <<: *role
    command: [worker, --slots, "4"]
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

secrets:
  client: {file: ./cluster/client.json}
  coordinator: {file: ./cluster/coordinator.json}
  worker: {file: ./cluster/worker.json}

volumes:
  broker-1:
  broker-2:
  broker-3:

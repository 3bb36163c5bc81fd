# One node that takes a node exporter's metrics from a Prometheus agent, and answers PromQL on port 4242.
name: skein-metrics

services:
  skein:
    extends: { file: compose.yaml, service: skein }

  agent-role:
    image: postgres:17-alpine
    user: postgres
    command: [psql, --no-psqlrc, --file, /role.sql]
    environment:
      PGHOST: skein
      PGPORT: "5532"
      PGUSER: skein
      PGPASSWORD: ${SKEIN_PASSWORD}
      SKEIN_AGENT_PASSWORD: ${SKEIN_AGENT_PASSWORD:?set it to a password for the agent's role}
    volumes: ["./prometheus/role.sql:/role.sql:ro"]
    depends_on:
      skein: { condition: service_healthy }

  node-exporter:
    image: prom/node-exporter:v1.9.1
    restart: unless-stopped

  prometheus:
    image: prom/prometheus:v3.5.0
    command: [--agent, --config.file=/etc/prometheus/prometheus.yml, --storage.agent.path=/prometheus]
    volumes: ["./prometheus/prometheus.yml:/etc/prometheus/prometheus.yml:ro"]
    secrets: [agent-password]
    depends_on:
      agent-role: { condition: service_completed_successfully }
    restart: unless-stopped

secrets:
  agent-password: { environment: SKEIN_AGENT_PASSWORD }

volumes:
  data:

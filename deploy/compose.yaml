# One node, and Grafana with its dashboards at http://localhost:3000.
name: skein

services:
  skein:
    image: skein
    build: { context: .., dockerfile: deploy/Dockerfile }
    command: [serve]
    environment:
      SKEIN_LISTEN: 0.0.0.0:5532
      SKEIN_HTTP_LISTEN: 0.0.0.0:4242
      SKEIN_PASSWORD: ${SKEIN_PASSWORD:?set it to the superuser's password}
    ports: ["127.0.0.1:5532:5532", "127.0.0.1:4242:4242"]
    volumes: ["data:/var/lib/skein"]
    healthcheck:
      test: [CMD, curl, --silent, --fail, "http://127.0.0.1:4242/health"]
      interval: 5s
    restart: unless-stopped

  grafana-role:
    image: postgres:17-alpine
    user: postgres
    command: [psql, --no-psqlrc, --file, /role.sql]
    environment:
      PGHOST: skein
      PGPORT: "5532"
      PGUSER: skein
      PGPASSWORD: ${SKEIN_PASSWORD}
      SKEIN_GRAFANA_PASSWORD: ${SKEIN_GRAFANA_PASSWORD:?set it to a password for Grafana's role}
    volumes: ["./grafana/role.sql:/role.sql:ro"]
    depends_on:
      skein: { condition: service_healthy }

  grafana:
    image: grafana/grafana:12.1.1
    environment:
      SKEIN_ADDRESS: skein:5532
      SKEIN_SSLMODE: disable
      SKEIN_GRAFANA_PASSWORD: ${SKEIN_GRAFANA_PASSWORD}
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./grafana/provisioning:/etc/grafana/provisioning:ro
      - ./grafana/dashboards:/etc/grafana/dashboards:ro
      - grafana:/var/lib/grafana
    depends_on:
      grafana-role: { condition: service_completed_successfully }
    restart: unless-stopped

volumes:
  data:
  grafana:

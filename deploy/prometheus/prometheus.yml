global:
  scrape_interval: 15s

scrape_configs:
  - job_name: node
    static_configs:
      - targets: ["node-exporter:9100"]

remote_write:
  - url: http://skein:4242/api/v1/write
    basic_auth:
      username: agent
      password_file: /run/secrets/agent-password

# A front end and its workers. They share a volume, or the remote store that SKEIN_DATA names.
name: skein-cluster

x-node: &node
  image: skein
  pull_policy: never
  volumes: ["data:/var/lib/skein", "certificates:/etc/skein:ro"]
  depends_on:
    certificates: { condition: service_completed_successfully }
  restart: unless-stopped

x-settings: &settings
  SKEIN_DATA: ${SKEIN_DATA:-/var/lib/skein}
  # Each node would otherwise take most of the host's memory.
  SKEIN_MEMORY_LIMIT: ${SKEIN_MEMORY_LIMIT:-2GB}
  SKEIN_CLUSTER_CA: /etc/skein/ca.pem
  SKEIN_CLUSTER_CERT: /etc/skein/worker.pem
  SKEIN_CLUSTER_KEY: /etc/skein/worker.key
  AWS_ACCESS_KEY_ID:
  AWS_SECRET_ACCESS_KEY:
  AWS_SESSION_TOKEN:
  AWS_REGION:
  AWS_ENDPOINT_URL:
  AZURE_STORAGE_ACCOUNT_NAME:
  AZURE_STORAGE_ACCOUNT_KEY:
  AZURE_STORAGE_SAS_TOKEN:
  AZURE_STORAGE_ENDPOINT:
  AZURE_CLIENT_ID:
  AZURE_CLIENT_SECRET:
  AZURE_TENANT_ID:
  GOOGLE_SERVICE_ACCOUNT_KEY:
  HADOOP_USER_NAME:

services:
  certificates:
    image: skein
    build: { context: .., dockerfile: deploy/Dockerfile }
    # All nodes share one certificate, so the key that could sign more is not kept.
    entrypoint: [sh, -c, "skein-certificates /etc/skein worker && rm -f /etc/skein/ca.key"]
    volumes: ["certificates:/etc/skein"]

  front:
    <<: *node
    command: [serve]
    environment:
      <<: *settings
      SKEIN_LISTEN: 0.0.0.0:5532
      SKEIN_PASSWORD: ${SKEIN_PASSWORD:?set it to the superuser's password}
      # The name has an address for each replica.
      SKEIN_WORKERS: worker:5533
    ports: ["127.0.0.1:5532:5532"]

  worker:
    <<: *node
    command: [worker]
    environment:
      <<: *settings
      SKEIN_LISTEN: 0.0.0.0:5533
    deploy: { replicas: 2 }

volumes:
  data:
  certificates:

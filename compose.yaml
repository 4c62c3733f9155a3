# A cluster to try things on: etcd, MinIO, and three nodes on 127.0.0.1:8086 to 8088.
#
# Google's clients can use those ports. The `tabella` commands go straight to each node by its
# name, so run them inside: docker compose exec node1 tabella status

x-node: &node
  build: .
  depends_on: [etcd, minio]
  # A node exits if etcd or the store is not up yet.
  restart: on-failure
  stop_grace_period: 30s
  environment:
    TABELLA_ETCD: http://etcd:2379
    TABELLA_STORE: s3://tabella/cluster
    TABELLA_INSECURE: "true"
    AWS_ENDPOINT: http://minio:9000
    AWS_ALLOW_HTTP: "true"
    AWS_ACCESS_KEY_ID: tabella
    AWS_SECRET_ACCESS_KEY: local-only

services:
  etcd:
    image: quay.io/coreos/etcd:v3.5.21
    command:
      - etcd
      - --data-dir=/data
      - --listen-client-urls=http://0.0.0.0:2379
      - --advertise-client-urls=http://etcd:2379
    volumes: [etcd:/data]
  minio:
    image: quay.io/minio/minio:RELEASE.2025-04-22T22-12-26Z
    entrypoint: [sh, -c, mkdir -p /data/tabella && exec minio server /data]
    environment:
      MINIO_ROOT_USER: tabella
      MINIO_ROOT_PASSWORD: local-only
    volumes: [minio:/data]
  node1:
    <<: *node
    command: [serve, --advertise=node1:8086]
    ports: ["127.0.0.1:8086:8086"]
  node2:
    <<: *node
    command: [serve, --advertise=node2:8086]
    ports: ["127.0.0.1:8087:8086"]
  node3:
    <<: *node
    command: [serve, --advertise=node3:8086]
    ports: ["127.0.0.1:8088:8086"]

volumes:
  etcd:
  minio:

# Wadi on PostgreSQL, with an S3 server, Prometheus and Grafana: docker compose up --build
# To keep the records in the S3 server instead: COMPOSE_ENGINE=s3://wadi docker compose up --build
# The passwords are public and nobody logs in, so every port is on 127.0.0.1 alone.
name: wadi

services:
  wadi:
    build: .
    environment:
      WADI_STORAGE_ENGINE: ${COMPOSE_ENGINE:-postgres://wadi:wadi@postgres/wadi?sslmode=disable}
      WADI_ADVERTISED_LISTENER_URL: tcp://127.0.0.1:9092
      WADI_HTTP_LISTENER_URL: tcp://0.0.0.0:8080
      WADI_METRICS_LISTENER_URL: tcp://0.0.0.0:9464
      WADI_SCHEMA_REGISTRY: file:///schemas
      WADI_DATA_LAKE: s3://lake
      AWS_ENDPOINT_URL_S3: http://s3:9000
      AWS_REGION: us-east-1
      AWS_ACCESS_KEY_ID: wadi
      AWS_SECRET_ACCESS_KEY: wadi-secret
      AWS_EC2_METADATA_DISABLED: "true"
    volumes:
      - ./examples/schemas:/schemas:ro
    ports:
      - 127.0.0.1:9092:9092
      - 127.0.0.1:8080:8080
    depends_on:
      postgres:
        condition: service_healthy
      s3:
        condition: service_healthy

  postgres:
    image: postgres:17
    environment:
      POSTGRES_USER: wadi
      POSTGRES_PASSWORD: wadi
    volumes:
      - postgres:/var/lib/postgresql/data
    ports:
      - 127.0.0.1:5432:5432
    healthcheck:
      # Over TCP, since the server that sets up a new volume listens only on its socket.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, wadi]
      interval: 2s
      retries: 30

  s3:
    image: quay.io/minio/minio:RELEASE.2025-01-20T14-49-07Z
    # A folder is a bucket.
    entrypoint: [sh, -c, mkdir -p /data/wadi /data/lake && exec minio server /data]
    environment:
      MINIO_ROOT_USER: wadi
      MINIO_ROOT_PASSWORD: wadi-secret
      MINIO_UPDATE: "off"
    volumes:
      - s3:/data
    ports:
      - 127.0.0.1:9000:9000
    healthcheck:
      test: [CMD, mc, ready, local]
      interval: 2s
      retries: 30

  prometheus:
    image: prom/prometheus:v3.5.0
    volumes:
      - ./infra/compose/prometheus.yaml:/etc/prometheus/prometheus.yml:ro
    ports:
      - 127.0.0.1:9090:9090

  grafana:
    image: grafana/grafana:12.1.0
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /dashboards/wadi.json
    volumes:
      - ./infra/compose/grafana-datasource.yaml:/etc/grafana/provisioning/datasources/prometheus.yaml:ro
      - ./infra/grafana:/dashboards:ro
    ports:
      - 127.0.0.1:3000:3000

volumes:
  postgres:
  s3:

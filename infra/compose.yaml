# Every part of runlane on one Docker host, for trying it out. The server is on the host's loopback, port 8000. Only
# the stack's own network reaches the other services, and the default passwords rely on that.
#
#   docker compose -f infra/compose.yaml up --build --detach
#   docker compose -f infra/compose.yaml run --rm cli doctor
#   docker compose -f infra/compose.yaml run --rm cli enqueue hello --wait
#   docker compose -f infra/compose.yaml run --rm cli tokens create --name admin-1 --role admin
name: runlane

x-runlane: &runlane
  build: {context: .., dockerfile: infra/Dockerfile}
  init: true
  environment:
    RUNLANE_DATABASE_URL: postgresql://runlane@postgres/runlane
    PGPASSWORD: ${POSTGRES_PASSWORD:-runlane}
    RUNLANE_TRANSPORT: rocketmq://proxy:8081/runlane
    RUNLANE_PAYLOAD_STORE: s3://payloads/runlane
    AWS_ENDPOINT_URL: http://objects:8333
    AWS_ALLOW_HTTP: "true"
    AWS_ACCESS_KEY_ID: runlane
    AWS_SECRET_ACCESS_KEY: ${S3_SECRET_KEY:-runlane-secret}
    RUNLANE_LOG_FORMAT: ${RUNLANE_LOG_FORMAT:-text}
    OTEL_EXPORTER_OTLP_ENDPOINT: ${OTEL_EXPORTER_OTLP_ENDPOINT:-}

x-service: &service
  <<: *runlane
  restart: unless-stopped
  depends_on:
    migrate: {condition: service_completed_successfully}
    proxy: {condition: service_started}
    objects: {condition: service_started}

x-rocketmq: &rocketmq
  image: apache/rocketmq:5.5.0
  restart: unless-stopped
  environment:
    NAMESRV_ADDR: namesrv:9876
    JAVA_OPT_EXT: -Xms256m -Xmx1g -Xmn128m

services:
  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: runlane
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:-runlane}
    volumes: ["ledger:/var/lib/postgresql/data"]
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=runlane]
      interval: 2s
      retries: 30

  objects:
    image: chrislusf/seaweedfs:4.18
    restart: unless-stopped
    command: [server, -dir=/data, -s3, -s3.config=/etc/s3.json, -master.telemetry=false, -master.volumeSizeLimitMB=512]
    configs: [{source: s3, target: /etc/s3.json}]
    volumes: ["payloads:/data"]

  namesrv:
    <<: *rocketmq
    command: [sh, mqnamesrv]

  # It has no volume: the ledger publishes again whatever a broker forgets.
  broker:
    <<: *rocketmq
    command: [sh, mqbroker, -c, /etc/broker.properties]
    configs: [{source: broker, target: /etc/broker.properties}]
    depends_on: [namesrv]

  # mqadmin's exit status does not tell failure, so its output is read.
  topics:
    <<: *rocketmq
    restart: on-failure:30
    command:
      - sh
      - -ec
      - |
        sh mqadmin updateTopic -n namesrv:9876 -c DefaultCluster -t runlane -r 1 -w 1 -a +message.type=LITE,+lite.topic.expiration=30 | grep success
        sh mqadmin updateSubGroup -n namesrv:9876 -c DefaultCluster -g runlane-workers -o true -r 1000000 --attributes +lite.bind.topic=runlane,+lite.sub.wildcard=true,+lite.sub.client.max.event.cnt=1000000 | grep success
    depends_on:
      broker: {condition: service_started}

  proxy:
    <<: *rocketmq
    command: [sh, mqproxy, -pc, /etc/proxy.json]
    configs: [{source: proxy, target: /etc/proxy.json}]
    depends_on: [topics]

  migrate:
    <<: *runlane
    command: [migrate]
    depends_on:
      postgres: {condition: service_healthy}

  relay:
    <<: *service
    command: [relay]

  scheduler:
    <<: *service
    command: [scheduler]

  worker:
    <<: *service
    command: [worker, "${RUNLANE_APP:-sample_app:app}"]
    stop_grace_period: 20s
    deploy: {replicas: 2}

  server:
    <<: *service
    command: [serve, --host, 0.0.0.0]
    ports: ["127.0.0.1:${RUNLANE_PORT:-8000}:8000"]
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8000/readyz')"]
      interval: 10s

  cli:
    <<: *runlane
    profiles: [cli]

configs:
  broker:
    content: |
      brokerClusterName=DefaultCluster
      brokerName=broker-a
      brokerIP1=broker
      enableLmq=true
      enableMultiDispatch=true
      storeType=defaultRocksDB
      autoCreateTopicEnable=false
      waitTimeMillsInSendQueue=2000
      liteEventCheckInterval=500
      liteEventFullDispatchDelayTimeForWildcardGroup=1000
  proxy:
    content: |
      {"rocketMQClusterName": "DefaultCluster", "proxyMode": "cluster", "namesrvAddr": "namesrv:9876", "grpcServerPort": 8081}
  s3:
    content: |
      {"identities": [{"name": "runlane", "actions": ["Admin", "Read", "Write", "List"],
        "credentials": [{"accessKey": "runlane", "secretKey": "${S3_SECRET_KEY:-runlane-secret}"}]}]}

volumes:
  ledger:
  payloads:

# Three nodes on one machine, with clients on ports 5671 to 5673 and the UI on 15671 to 15673. The user is `admin`.
name: leveret

x-node: &node
  build:
    context: ../../..
    dockerfile: node/deploy/container/Containerfile
  restart: unless-stopped
  read_only: true
  cap_drop: [ALL]
  security_opt:
    - no-new-privileges:true
    - seccomp=../seccomp.json
  ulimits:
    memlock: 134217728
    nofile: 524288
  stop_grace_period: 45s
  environment:
    LEVERET_CLUSTER_SECRET: ${LEVERET_CLUSTER_SECRET:?set it to the output of openssl rand -hex 32}
    RABBITMQ_DEFAULT_USER: admin
    RABBITMQ_DEFAULT_PASS: ${LEVERET_ADMIN_PASSWORD:?set it to a password for the user admin}

services:
  mq1:
    <<: *node
    hostname: mq1
    ports: ["127.0.0.1:5671:5672", "127.0.0.1:15671:15672"]
    volumes: ["mq1:/var/lib/leveret", "./cluster.conf:/etc/leveret/conf.d/cluster.conf:ro"]
  mq2:
    <<: *node
    hostname: mq2
    ports: ["127.0.0.1:5672:5672", "127.0.0.1:15672:15672"]
    volumes: ["mq2:/var/lib/leveret", "./cluster.conf:/etc/leveret/conf.d/cluster.conf:ro"]
  mq3:
    <<: *node
    hostname: mq3
    ports: ["127.0.0.1:5673:5672", "127.0.0.1:15673:15672"]
    volumes: ["mq3:/var/lib/leveret", "./cluster.conf:/etc/leveret/conf.d/cluster.conf:ro"]

volumes:
  mq1:
  mq2:
  mq3:

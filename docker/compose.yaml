# Three nodes of Cassandra 5.0 with passwords (cassandra/cassandra).
#
#   docker compose -f docker/compose.yaml up --wait
#   CASSANDRA_NODES=172.29.42.1:9042 make test
#
# The tests dial every node at its own address, which works on Linux. Docker Desktop reaches only the published port.
name: cql-throttle

x-node: &node
  image: cassandra:5.0
  # The image has no variable for the authenticator.
  entrypoint:
    - bash
    - -ec
    - |
      sed -i 's/AllowAllAuthenticator/PasswordAuthenticator/' "$$CASSANDRA_CONF/cassandra.yaml"
      exec docker-entrypoint.sh cassandra -f
  environment:
    CASSANDRA_SEEDS: 172.29.42.1
    MAX_HEAP_SIZE: 1G
    HEAP_NEWSIZE: 256M
  healthcheck:
    test: [CMD, cqlsh, -u, cassandra, -p, cassandra, -e, SELECT key FROM system.local]
    interval: 10s
    timeout: 20s
    retries: 30

# Nodes must join one at a time.
services:
  cassandra1:
    <<: *node
    networks:
      ring: { ipv4_address: 172.29.42.1 }
    ports: ["127.0.0.1:9042:9042"]
  cassandra2:
    <<: *node
    networks:
      ring: { ipv4_address: 172.29.42.2 }
    depends_on:
      cassandra1: { condition: service_healthy }
  cassandra3:
    <<: *node
    networks:
      ring: { ipv4_address: 172.29.42.3 }
    depends_on:
      cassandra2: { condition: service_healthy }

networks:
  ring:
    ipam:
      config:
        - subnet: 172.29.42.0/24
          gateway: 172.29.42.254

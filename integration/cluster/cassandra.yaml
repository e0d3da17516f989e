# Settings shared by all test nodes. cassandra.sh appends each node's addresses and token.
cluster_name: test
partitioner: org.apache.cassandra.dht.Murmur3Partitioner
endpoint_snitch: SimpleSnitch
commitlog_sync: periodic
commitlog_sync_period: 10000ms
commitlog_total_space: 256MiB
num_tokens: 1
auto_bootstrap: false
auto_snapshot: false
authenticator: PasswordAuthenticator

# Settings shared by all test nodes. cassandra.sh appends each node's addresses and token.
cluster_name: test
partitioner: org.apache.cassandra.dht.Murmur3Partitioner
endpoint_snitch: SimpleSnitch
commitlog_sync: periodic
# Every version takes the names from before 4.1.
commitlog_sync_period_in_ms: 10000
commitlog_total_space_in_mb: 256
start_native_transport: true
num_tokens: 1
auto_bootstrap: false
auto_snapshot: false
authenticator: PasswordAuthenticator

#!/usr/bin/env bash
# Usage: namespaces.sh COMMAND...
# Runs a command in a network of its own, at 10.99.0.100 and fd99::100. It reaches the namespaces node1 to node3, at
# 10.99.0.N and fd99::N, and nothing else. All of it ends with the command. Needs Linux, iproute2 and util-linux.
set -euo pipefail

if [[ ${1:-} != --inside ]]; then
  options=(--net --mount --pid --fork --mount-proc --kill-child)
  ((EUID == 0)) || options+=(--user --map-root-user)
  exec unshare "${options[@]}" "$0" --inside "$@"
fi
shift
(($$ == 1)) || { echo "namespaces.sh: --inside is for its own use" >&2 && exit 2; }

export PATH=$PATH:/usr/sbin:/sbin CASSANDRA_NAMESPACE=node
# `ip netns` keeps its names under /run, and these must not join the machine's.
mount -t tmpfs tmpfs /run
ip link set lo up
ip link add switch type bridge
ip address add 10.99.0.100/24 dev switch
ip address add fd99::100/64 dev switch nodad
ip link set switch up
for n in 1 2 3; do
  ip netns add "node$n"
  ip link add "port$n" type veth peer name eth0 netns "node$n"
  ip link set "port$n" master switch up
  ip -n "node$n" address add "10.99.0.$n/24" dev eth0
  ip -n "node$n" address add "fd99::$n/64" dev eth0 nodad
  ip -n "node$n" link set eth0 up
  ip -n "node$n" link set lo up
done
# Not `exec`, since the first process has to collect the nodes that end.
"$@"

#!/usr/bin/env bash
# Runs a throwaway Cassandra cluster on loopback addresses, from the jars on Maven Central.
set -euo pipefail

usage() {
  cat >&2 <<'END'
Usage:
  cassandra.sh start DIR [--version VERSION] [--nodes N] [--subnet 127.0.10] [--set 'yaml_key: value']...
  cassandra.sh stop DIR
  cassandra.sh stop-node DIR N
  cassandra.sh start-node DIR N
  cassandra.sh fetch [VERSION]

VERSION is 5.0, which is the default, 4.1, 4.0 or 3.11.
Node N serves CQL at SUBNET.N:9042 (user and password: cassandra) and logs to DIR/nodeN/cassandra.log.
`start` discards the data of an earlier cluster in DIR.

Environment:
  CQL_THROTTLE_CACHE        where downloads are kept (default: .cache in the checkout)
  JAVA8_HOME, JAVA11_HOME, JAVA17_HOME
                            the JDK for Cassandra 3.11, 4 and 5.0 (default: `java` if it fits, else conda-forge's)
  CASSANDRA_NAMESPACE       node N runs in the network namespace of this name and N; see namespaces.sh
  CASSANDRA_JVM_OPTS        more JVM options
END
  exit 2
}

here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
cache=${CQL_THROTTLE_CACHE:-$here/../../.cache}
readonly START_SECONDS=300 STOP_SECONDS=60

die() {
  echo "cassandra.sh: $*" >&2
  exit 1
}

# Sets $lib, $java and $jdk for a Cassandra series, downloading what is missing.
fetch() {
  local release jdk_home fitting
  case $1 in
    5.0) release=5.0.9 jdk=17 fitting='11|17' jdk_home=${JAVA17_HOME:-} ;;
    4.1) release=4.1.10 jdk=11 fitting=11 jdk_home=${JAVA11_HOME:-} ;;
    4.0) release=4.0.19 jdk=11 fitting=11 jdk_home=${JAVA11_HOME:-} ;;
    3.11) release=3.11.19 jdk=8 fitting=1.8 jdk_home=${JAVA8_HOME:-} ;;
    *) die "unknown version '$1': use 5.0, 4.1, 4.0 or 3.11" ;;
  esac
  mkdir -p "$cache"
  cache=$(cd "$cache" && pwd)

  lib=$cache/cassandra-$release
  if [[ ! -d $lib ]]; then
    echo "Fetching Cassandra $release from Maven Central" >&2
    mvn --batch-mode --quiet --file "$here/pom.xml" -Dcassandra.version="$release" \
      org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies \
      -DincludeScope=runtime -DoutputDirectory="$lib.partial" >&2
    mv "$lib.partial" "$lib"
  fi

  if [[ -n $jdk_home ]]; then
    java=$jdk_home/bin/java
  elif [[ $(java -version 2>&1) =~ version\ \"($fitting)[.\"] ]]; then
    java=$(command -v java)
  else
    "$here/conda-install.sh" "$cache/jdk$jdk" "openjdk=$jdk" "set JAVA${jdk}_HOME"
    java=$cache/jdk$jdk/bin/java
  fi
}

# The command line is checked as well, since a stale pid file may name another process by now.
is_running() {
  local node=$dir/node$1
  [[ -f $node/pid && $(ps -ww -o args= -p "$(<"$node/pid")") == *"-Dcassandra.storagedir=$node "* ]]
}

configure() {
  local n=$1 node=$dir/node$1 setting
  rm -rf "$node"
  mkdir -p "$node/triggers"
  {
    cat "$here/cassandra.yaml"
    cat <<END
seed_provider:
  - class_name: org.apache.cassandra.locator.SimpleSeedProvider
    parameters: [{seeds: "$subnet.1"}]
listen_address: $subnet.$n
rpc_address: $subnet.$n
initial_token: "$(((2 * (n - 1) - nodes) * (9223372036854775807 / nodes)))"
END
  } >"$node/cassandra.yaml"
  for setting in ${settings[@]+"${settings[@]}"}; do
    { grep -v "^${setting%%:*}:" "$node/cassandra.yaml" && echo "$setting"; } >"$node/edited.yaml"
    mv "$node/edited.yaml" "$node/cassandra.yaml"
  done
}

launch() {
  local node=$dir/node$1 package options inside=()
  [[ -z ${CASSANDRA_NAMESPACE:-} ]] || inside=(ip netns exec "$CASSANDRA_NAMESPACE$1")
  read -ra options <<<"-Xms1g -Xmx1g -XX:+ExitOnOutOfMemoryError ${CASSANDRA_JVM_OPTS:-}"
  [[ ${options[*]} == *-XX:+Use*GC* ]] || options+=(-XX:+UseG1GC)
  for package in \
    java.base/{jdk.internal.{misc,loader,ref,reflect,math,module,util.jar},sun.nio.ch} \
    java.base/java.{io,nio,util,lang,lang.{ref,reflect,module}} \
    java.management.rmi/com.sun.jmx.remote.internal.rmi java.management/com.sun.jmx.remote.security \
    java.rmi/sun.rmi.{registry,server} java.sql/java.sql jdk.management/com.sun.management.internal; do
    ((jdk == 8)) || options+=(--add-opens "$package=ALL-UNNAMED")
  done
  # Emptied here, so that no wait can match a line from the node's previous run.
  : >"$node/cassandra.log"
  ${inside[@]+"${inside[@]}"} "$java" -Dcassandra.storagedir="$node" "${options[@]}" -javaagent:"$(echo "$lib"/jamm-*.jar)" \
    -Djdk.attach.allowAttachSelf=true -Dio.netty.tryReflectionSetAccessible=true \
    -Djava.net.preferIPv4Stack=true -Dchronicle.analytics.disable=true -Dcassandra-foreground=yes \
    -Dcassandra.config="file://$node/cassandra.yaml" -Dcassandra.triggers_dir="$node/triggers" \
    -Dlogback.configurationFile="$here/logback.xml" \
    -Dcassandra.skip_wait_for_gossip_to_settle=0 -Dcassandra.ring_delay_ms=5000 \
    -Dcassandra.superuser_setup_delay_ms=0 -Dcassandra.auth_bcrypt_gensalt_log2_rounds=4 \
    -cp "$lib/*" org.apache.cassandra.service.CassandraDaemon </dev/null >>"$node/cassandra.log" 2>&1 &
  echo $! >"$node/pid"
}

# await_log N PATTERN
await_log() {
  local log=$dir/node$1/cassandra.log deadline=$((SECONDS + START_SECONDS))
  until grep -qE "$2" "$log"; do
    sleep 0.2
    if ! is_running "$1" || ((SECONDS > deadline)); then
      tail -n 30 "$log" >&2
      die "node $1 never logged '$2'; see $log"
    fi
  done
}

# Waits until a node serves CQL and sees every other running node.
await_ready() {
  local peer
  await_log "$1" "Starting listening for CQL clients"
  for ((peer = 1; peer <= nodes; peer++)); do
    if ((peer != $1)) && is_running "$peer"; then
      await_log "$1" "/$subnet.$peer(:7000)? is now UP"
    fi
  done
}

# stop_node N SIGNAL
stop_node() {
  local deadline=$((SECONDS + STOP_SECONDS)) pid
  is_running "$1" || return 0
  pid=$(<"$dir/node$1/pid")
  kill "-$2" "$pid"
  while is_running "$1"; do
    ((SECONDS < deadline)) || kill -KILL "$pid"
    sleep 0.2
  done
}

# The data is not used again, so there is no reason to wait for a drain.
stop() {
  local node
  for node in "$dir"/node[0-9]*; do
    stop_node "${node##*/node}" KILL
  done
}

start() {
  local n
  version=5.0 nodes=1 subnet=127.0.10 settings=()
  while (($#)); do
    (($# >= 2)) || usage
    case $1 in
      --version) version=$2 ;;
      --nodes) nodes=$2 ;;
      --subnet) subnet=$2 ;;
      --set) settings+=("$2") ;;
      *) usage ;;
    esac
    shift 2
  done
  [[ $nodes =~ ^[1-9]$ ]] || die "--nodes takes a number from 1 to 9"
  fetch "$version"
  stop
  printf 'version=%q nodes=%q subnet=%q\n' "$version" "$nodes" "$subnet" >"$dir/cluster.env"
  for ((n = 1; n <= nodes; n++)); do configure "$n"; done

  trap stop EXIT
  trap 'exit 130' INT TERM HUP
  launch 1
  await_ready 1
  await_log 1 "Created default superuser"
  for ((n = 2; n <= nodes; n++)); do launch "$n"; done
  for ((n = nodes; n >= 1; n--)); do await_ready "$n"; done
  trap - EXIT
}

load_cluster() {
  [[ -f $dir/cluster.env && -d $dir/node$1 ]] || die "there is no node $1 in $dir"
  # shellcheck source=/dev/null
  source "$dir/cluster.env"
}

if [[ ${1:-} == fetch ]]; then
  fetch "${2:-5.0}"
  exit
fi
(($# >= 2)) || usage
action=$1 dir=$2
shift 2
[[ $action == start ]] && mkdir -p "$dir"
[[ $action == stop && ! -d $dir ]] && exit
dir=$(cd "$dir" && pwd)

case $action:$# in
  start:*) start "$@" ;;
  stop:0) stop ;;
  stop-node:1)
    load_cluster "$1"
    stop_node "$1" TERM
    ;;
  start-node:1)
    load_cluster "$1"
    is_running "$1" && die "node $1 is already running"
    fetch "$version"
    launch "$1"
    await_ready "$1"
    ;;
  *) usage ;;
esac

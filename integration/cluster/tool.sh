#!/usr/bin/env bash
# Usage: tool.sh NAME
# Prints the path of a program that tests need: the one on PATH, or else Debian's or conda-forge's, fetched once.
set -euo pipefail
here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
cache=${CQL_THROTTLE_CACHE:-$here/../../.cache}
name=$1

command -v "$name" && exit
mkdir -p "$cache"
cache=$(cd "$cache" && pwd)
# Tests ask from many threads at once.
exec 9>"$cache/tools.lock"
flock 9

from_conda() {
  "$here/conda-install.sh" "$cache/conda-$1" "$1" "put $name on PATH"
  echo "$cache/conda-$1/bin/$name"
}

# Unpacks the package without installing it, so that it needs no root and starts no service.
from_debian() {
  local root=$cache/debian-$1 apt
  if [[ ! -d $root ]]; then
    echo "Fetching $1 from Debian" >&2
    rm -rf "$root.partial"
    mkdir -p "$root.partial/lists/partial"
    apt=(apt-get -qq -o "Dir::State::lists=$root.partial/lists" -o "Dir::Cache=$root.partial")
    (cd "$root.partial" && "${apt[@]}" update && "${apt[@]}" download "$1" && dpkg-deb -x ./*.deb "$root") >&2
    rm -rf "$root.partial"
  fi
  echo "$root/usr/bin/$name"
}

case $name in
  prometheus | promtool) if command -v apt-get >/dev/null; then from_debian prometheus; else from_conda prometheus; fi ;;
  valkey-server | valkey-cli) from_conda valkey-server ;;
  etcd | etcdctl) from_conda etcd ;;
  helm) from_conda kubernetes-helm ;;
  kubectl) from_conda kubernetes-client ;;
  kube-apiserver) from_conda kubernetes-server ;;
  actionlint | grpcurl | docker-compose) from_conda "$name" ;;
  *) echo "tool.sh: unknown program '$name'" >&2 && exit 2 ;;
esac

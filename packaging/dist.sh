#!/usr/bin/env bash
# Usage: dist.sh BINARY FOLDER
# Packs a binary for this machine's architecture into a tarball and a .deb, in FOLDER. `make dist` gives it a static one.
set -euo pipefail
umask 022
checkout=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
binary=$1 out=$2

version=$("$binary" --version | cut -d' ' -f2)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir -p "$out"

# The tarball is laid out for /usr/local.
name=cql-throttle-$version-linux-$(uname -m)
tree=$work/$name
share=$tree/share
install -D --strip "$binary" "$tree/bin/cql-throttle"
install -D -m 644 -t "$tree/lib/systemd/system" "$checkout/docker/systemd/cql-throttle@.service"
install -D -m 644 -t "$share/doc/cql-throttle" "$checkout"/{README.md,CHANGELOG.md,docker/systemd/proxy.toml}
install -D -m 644 -t "$share/doc/cql-throttle/docs" "$checkout"/docs/*.*
install -D -m 644 -t "$share/doc/cql-throttle/monitoring" "$checkout"/docker/monitoring/{alerts.yaml,dashboard.json}
mkdir -p "$share"/{man/man1,bash-completion/completions,zsh/site-functions,fish/vendor_completions.d}
"$binary" man-pages "$share/man/man1"
gzip -9 --no-name "$share"/man/man1/*
"$binary" completions bash >"$share/bash-completion/completions/cql-throttle"
"$binary" completions zsh >"$share/zsh/site-functions/_cql-throttle"
"$binary" completions fish >"$share/fish/vendor_completions.d/cql-throttle.fish"
tar --create --gzip --file "$out/$name.tar.gz" --owner=0 --group=0 --sort=name --directory "$work" "$name"

root=$work/deb
architecture=$(dpkg --print-architecture)
mkdir -p "$root/DEBIAN"
mv "$tree" "$root/usr"
mv "$root/usr/share/zsh/site-functions" "$root/usr/share/zsh/vendor-completions"
install -D -m 644 "$checkout/docker/systemd/proxy.toml" "$root/etc/cql-throttle/proxy.toml"
install -t "$root/DEBIAN" "$checkout"/packaging/debian/{postinst,prerm,postrm}
echo /etc/cql-throttle/proxy.toml >"$root/DEBIAN/conffiles"
(cd "$root" && find usr -type f -exec md5sum {} + >DEBIAN/md5sums)
{
  cat "$checkout/packaging/debian/control"
  # To dpkg, a tilde sorts a release candidate before its release.
  echo "Version: ${version/-/\~}"
  echo "Architecture: $architecture"
  echo "Installed-Size: $(du -sk "$root" | cut -f1)"
} >"$root/DEBIAN/control"
# Every dpkg reads gzip, whichever built the package.
dpkg-deb --root-owner-group -Zgzip --build "$root" "$out/cql-throttle_${version}_$architecture.deb"

#!/usr/bin/env bash
# Usage: conda-install.sh PREFIX PACKAGE ALTERNATIVE
# Installs a conda-forge package under PREFIX, once. ALTERNATIVE tells a user without micromamba what else to do.
set -euo pipefail
prefix=$1 package=$2 alternative=$3

[[ -e $prefix/.installed ]] && exit 0
if ! command -v micromamba >/dev/null; then
  echo "$package is needed. Either $alternative, or install micromamba so that it can be fetched from conda-forge." >&2
  exit 1
fi
echo "Fetching $package from conda-forge" >&2
rm -rf "$prefix"
micromamba create --quiet --yes --root-prefix "$(dirname "$prefix")/mamba" --prefix "$prefix" \
  --override-channels --channel conda-forge "$package" >&2
touch "$prefix/.installed"

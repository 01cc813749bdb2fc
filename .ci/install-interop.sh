#!/usr/bin/env bash
# Installs the programs that the tests with the tag "interop" need into DIR/bin.
set -euo pipefail

dir=${1:?usage: install-interop.sh DIR}
if [[ -x $dir/bin/weed && -x $dir/bin/duckdb ]]; then
	exit 0
fi
if ! command -v micromamba >/dev/null; then
	echo "micromamba is missing. Install it, or put SeaweedFS's weed and DuckDB's duckdb into $dir/bin." >&2
	exit 1
fi
micromamba create -y -q -p "$dir" -c conda-forge seaweedfs duckdb-cli

#!/usr/bin/env bash
# Installs the programs that the tests with the tag "interop" need into DIR/bin.
set -euo pipefail

dir=${1:?usage: install-interop.sh DIR}
if [[ -x $dir/bin/weed && -x $dir/bin/duckdb ]] && "$dir/bin/python" -c "import pyarrow" 2>/dev/null; then
	exit 0
fi
if ! command -v micromamba >/dev/null; then
	echo "micromamba is missing. Install it, or put SeaweedFS's weed, DuckDB's duckdb and a python with pyarrow into $dir/bin." >&2
	exit 1
fi
micromamba create -y -q -p "$dir" -c conda-forge seaweedfs duckdb-cli pyarrow

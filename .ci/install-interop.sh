#!/usr/bin/env bash
# Installs the programs that the tests with the tag "interop" need into DIR/bin, and Iceberg's Java libraries into DIR/iceberg-jars.
set -euo pipefail

dir=${1:?usage: install-interop.sh DIR}
pom=$(dirname "$0")/../tests/icebergtest/testdata/pom.xml

need() {
	if ! command -v "$1" >/dev/null; then
		echo "$1 is missing. $2" >&2
		exit 1
	fi
}

if [[ ! -x $dir/bin/weed || ! -x $dir/bin/duckdb ]] || ! "$dir/bin/python" -c "import pyarrow" 2>/dev/null; then
	need micromamba "Install it, or put SeaweedFS's weed, DuckDB's duckdb and a python with pyarrow and pip into $dir/bin."
	micromamba create -y -q -p "$dir" -c conda-forge seaweedfs duckdb-cli pyarrow pip
fi
if ! "$dir/bin/python" -c "import pyiceberg" 2>/dev/null; then
	"$dir/bin/python" -m pip install -q --root-user-action=ignore pyiceberg
fi
if ! cmp -s "$pom" "$dir/iceberg-jars/pom.xml"; then
	need mvn "Install Maven and a JDK, 17 or later."
	rm -rf "$dir/iceberg-jars"
	mvn -q -B -f "$pom" dependency:copy-dependencies -DoutputDirectory="$(realpath "$dir")/iceberg-jars"
	cp "$pom" "$dir/iceberg-jars/"
fi

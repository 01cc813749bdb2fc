#!/bin/sh
# Runs a pipeline in bin/bento against the stand-in's shop workload: a snapshot, a restart, and a damaged checkpoint.
set -eu

work=$(mktemp -d)
server=
trap 'kill $server 2>/dev/null || true; rm -rf "$work"' EXIT
trap 'exit 130' INT TERM

mkfifo "$work/url"
bin/standin --demo >"$work/url" &
server=$!
exec 3<"$work/url"
read -r MSSQL_DSN <&3
export MSSQL_DSN STATE_DIR="$work/state"
mkdir "$STATE_DIR"

cat >"$work/pipeline.yaml" <<'END'
http: { enabled: false }
input:
  mssql_cdc:
    connection_string: ${MSSQL_DSN}
    capture_instances: [dbo.Prodotti]
    start_from: snapshot
    stop_at: latest
    checkpoint_cache: state
pipeline:
  processors:
    - mapping: 'root = "%s %s".format(@table, this.op)'
cache_resources:
  - label: state
    file: { directory: "${STATE_DIR}" }
output:
  stdout: {}
END

run() { timeout 120 bin/bento -c "$work/pipeline.yaml" >"$work/out" 2>"$work/log"; }
has() { grep -Eqx "Prodotti ($1)" "$work/out"; }
fail() {
	cat "$work/out" "$work/log" >&2
	echo "Bento: $1" >&2
	exit 1
}

run || fail "the first run failed"
has snapshot_end || fail "the first run sent no snapshot"

# The shop commits five times a second, but a busy machine can hold it up.
for _ in $(seq 60); do
	sleep 1
	run || fail "a restart failed"
	if has 'read|snapshot_end'; then fail "a restart did not go on from the checkpoint"; fi
	if has 'insert|update|delete'; then break; fi
done
has 'insert|update|delete' || fail "no change arrived"

for file in "$STATE_DIR"/*; do echo damaged >"$file"; done
code=0
run || code=$?
[ "$code" = 3 ] || fail "a damaged checkpoint gave the exit code $code, not 3"

echo "Bento sent a snapshot, went on with changes after a restart, and refused a damaged checkpoint."

#!/bin/sh
# Runs the stdout example against the stand-in's shop workload for a few seconds.
set -eu

work=$(mktemp -d)
server= pipeline=
trap 'kill $server $pipeline 2>/dev/null || true; rm -rf "$work"' EXIT
trap 'exit 130' INT TERM

mkfifo "$work/url"
bin/standin --demo >"$work/url" &
server=$!
exec 3<"$work/url"
read -r url <&3

echo "A stand-in SQL Server is running a small shop. These are the changes of dbo.Prodotti:"
mkfifo "$work/out"
tee "$work/changes" <"$work/out" &
printer=$!
MSSQL_DSN=$url STATE_DIR=$work bin/connect run --set http.enabled=false config/examples/stdout.yaml >"$work/out" &
pipeline=$!
sleep 4
kill "$pipeline"
wait "$pipeline"
wait "$printer"

for op in insert update delete; do
	printf '%ss: ' "$op"
	grep -c "\"op\":\"$op\"" "$work/changes"
done
echo "The checkpoint that a restart would go on from:"
cat "$work/mssql_cdc"
echo

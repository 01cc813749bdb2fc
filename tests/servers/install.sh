#!/usr/bin/env bash
# Makes sure that the tests find PostgreSQL and Redis. They start servers of their own, so no service is left running.
set -euo pipefail
shopt -s nullglob

missing=()
debian_initdb=(/usr/lib/postgresql/*/bin/initdb)
((${#debian_initdb[@]})) || command -v initdb >/dev/null || missing+=(postgresql)
command -v redis-server >/dev/null || missing+=(redis-server)
((${#missing[@]})) || exit 0

ask() {
	echo "The tests need ${missing[*]}. Run: $1" >&2
	exit 1
}

if ! command -v apt-get >/dev/null; then
	if command -v brew >/dev/null; then
		ask "brew install postgresql@17 redis && brew link postgresql@17"
	elif command -v dnf >/dev/null; then
		ask "sudo dnf install postgresql-server redis"
	fi
	ask "conda install -c conda-forge postgresql redis-server"
fi
((EUID == 0)) || ask "sudo $(realpath "$0")"

# Debian starts a service on installation unless this program forbids it.
policy=/usr/sbin/policy-rc.d
if [[ ! -e $policy ]]; then
	trap 'rm -f "$policy"' EXIT
	printf '#!/bin/sh\nexit 101\n' >"$policy"
	chmod +x "$policy"
fi
apt-get update -qq
DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}"
if [[ -d /run/systemd/system ]]; then
	systemctl disable --now "${missing[@]}"
fi

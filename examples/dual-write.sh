#!/usr/bin/env bash
# One spanbook keeps everything and forwards to another, which stands in for any OTLP backend.
# The second is started late, to show that nothing is lost while an upstream is away.
set -euo pipefail
work=$(mktemp -d)
servers=()
trap 'kill "${servers[@]}" 2>/dev/null || true; wait; rm -rf "$work"' EXIT

# serve NAME ADDRESS [FLAG...] starts a server, and sets $address to where it listens.
serve() {
  spanbook serve --data-dir "$work/$1" --http "$2" --grpc 127.0.0.1:0 "${@:3}" >/dev/null &
  servers+=("$!")
  until [ -s "$work/$1/server.json" ]; do kill -0 "$!"; sleep 0.1; done
  address=$(sed 's/.*"http":"\([^"]*\)".*/\1/' "$work/$1/server.json")
}

serve backend 127.0.0.1:0
backend=$address
kill "$!" && wait "$!"

serve edge 127.0.0.1:0 --upstream "http://$backend"
curl -sS --fail "http://$address/v1/traces" -H 'Content-Type: application/json' -o /dev/null -d '
  {"resourceSpans": [{"scopeSpans": [{"spans": [
    {"traceId": "5b8efff798038103d269b633813fc60c", "spanId": "eee19b7ec3c1b174", "name": "hello"}]}]}]}'
spanbook sql 'SELECT name, pending, delivered FROM deliveries' --data-dir "$work/edge"

serve backend "$backend"
for _ in $(seq 300); do
  [ "$(spanbook sql 'SELECT pending FROM deliveries' --format csv --data-dir "$work/edge" | tail -n 1)" = 0 ] && break
  sleep 0.2
done
spanbook sql 'SELECT trace_id, root_name FROM traces' --data-dir "$work/backend"

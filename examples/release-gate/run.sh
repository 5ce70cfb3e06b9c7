#!/bin/sh
# An agent changes a connection pool's settings and calls the change safe to merge. The audit asks for
# proof. This builds a small repository and a store in a temporary folder; it needs git and spanbook.
set -eu

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
export SPANBOOK_DATA_DIR="${AUDIT_DIR:-$work/audit}"
mkdir -p "$SPANBOOK_DATA_DIR" "$work/service"
cd "$work/service"

commit() {
    git add .
    git -c user.name=agent -c user.email=agent@example.com -c commit.gpgsign=false commit -qm "$1"
    revision=$(git rev-parse HEAD)
}

# The planner says what must run, and why the rest need not.
plan() {
    spanbook audit append - <<EOF
{
  "decision_id": "$1", "event_type": "plan_created", "actor": "coding-agent", "source_revision": "$revision",
  "detail": {
    "risk_facts": ["pool.conf sets how many connections the database must accept"],
    "checks": [
      {"check_id": "unit-tests", "disposition": "selected"},
      {"check_id": "real-db-smoke", "disposition": "selected"},
      {"check_id": "browser-tests", "disposition": "skipped", "reason": "no page changed"}
    ]
  }
}
EOF
}

# The executor records what really happened. A check that fails does not end the job: the gate does.
run_checks() {
    spanbook audit run --decision "$1" --check unit-tests -- grep -E '^max_connections = [0-9]+$' pool.conf || true
    spanbook audit run --decision "$1" --check real-db-smoke --timeout 1m -- ./smoke.sh || true
}

# Succeeds only if the gate says no, which is status 1. Status 2 would be an error.
refused() {
    status=0
    spanbook audit verify "$@" || status=$?
    [ "$status" -eq 1 ]
}

git init -q .
echo 'max_connections = 50' > pool.conf
commit 'Enlarge the pool'
first=$revision

echo '== dec-42: the unit tests pass, and the database check cannot start'
plan dec-42
run_checks dec-42
refused dec-42 --revision "$revision" --record

echo '== dec-43: both checks pass'
cat > smoke.sh <<'EOF'
#!/bin/sh
# A real query on a real database, DuckDB here. Yours would open the pool.
set -eu
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
spanbook sql --data-dir "$scratch" "SELECT count(*) AS connections FROM range($(cut -d ' ' -f 3 pool.conf))"
EOF
chmod +x smoke.sh
commit 'Add the database check'
plan dec-43
run_checks dec-43
spanbook audit verify dec-43 --revision "$revision" --require real-db-smoke --record
spanbook audit release --revision "$revision" --decision dec-43 --actor deployer

echo '== It holds for no other revision'
refused dec-43 --revision "$first"

echo '== And only until it is invalidated'
spanbook audit append - <<'EOF'
{"decision_id": "dec-43", "event_type": "decision_invalidated", "actor": "platform",
 "detail": {"reason": "the database was upgraded"}}
EOF
refused dec-43 --revision "$revision"

spanbook audit check

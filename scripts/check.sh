#!/bin/sh
# Run every check, also after one has failed, and fail if any did.
set -u
cd "$(dirname "$0")/.." || exit
failed=

check() {
    echo "== $*"
    "$@" || failed="$failed  $*\n"
}

sh scripts/tools.sh &
tools=$!
check .venv/bin/ruff check
check .venv/bin/ruff format --check
check .venv/bin/mypy
check .venv/bin/lint-imports
wait "$tools" || failed="$failed  sh scripts/tools.sh\n"
# One process more than there are cores, since many tests wait on servers and children.
processes=$(.venv/bin/python -c 'import os; print(min((os.cpu_count() or 1) + 1, 8))')
check .venv/bin/pytest -q -rfEs -n "$processes" --dist worksteal

if [ -n "$failed" ]; then
    printf 'Failed:\n%b' "$failed" >&2
    exit 1
fi

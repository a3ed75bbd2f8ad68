#!/usr/bin/env bash
# Usage: scripts/fuzz.sh DURATION
# Runs each fuzz test for DURATION. They run one after the other, because go test fuzzes only one test at a time.
set -euo pipefail
cd "$(dirname "$0")/.."

# Go 1.26 sometimes reports the end of -fuzztime as a failure: go.dev/issue/75804.
only_timed_out() {
	grep -qx '    context deadline exceeded' <<<"$1" && ! grep -q 'Failing input' <<<"$1"
}

grep -r --include='*_test.go' -o '^func Fuzz[A-Za-z0-9_]*' . | sort | while IFS=': ' read -r file _ name; do
	if ! output=$(go test "$(dirname "$file")" -run '^$' -fuzz "^$name\$" -fuzztime "$1" -fuzzminimizetime 1s) &&
		! only_timed_out "$output"; then
		echo "$output"
		exit 1
	fi
	echo "$(dirname "$file") $name $(grep -o 'execs: [0-9]*' <<<"$output" | tail -1)"
done

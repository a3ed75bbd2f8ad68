#!/usr/bin/env bash
# Runs each fuzz test for $1, one after the other, since go test takes only one at a time.
set -euo pipefail
cd "$(dirname "$0")/.."

# Go 1.26 now and then reports the end of -fuzztime as a failure: go.dev/issue/75804.
only_ran_out() {
	grep -qx '    context deadline exceeded' <<<"$1" && ! grep -q 'Failing input' <<<"$1"
}

grep -r --include='*_test.go' -o '^func Fuzz[A-Za-z0-9_]*' . | sort | while IFS=': ' read -r file _ name; do
	output=$(go test "$(dirname "$file")" -run '^$' -fuzz "^$name\$" -fuzztime "$1" -fuzzminimizetime 1s) || only_ran_out "$output" || {
		echo "$output"
		exit 1
	}
	echo "$(dirname "$file") $name $(grep -o 'execs: [0-9]*' <<<"$output" | tail -1)"
done

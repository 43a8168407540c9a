#!/bin/sh
# Runs each fuzz target of the root module in turn, as `go test` takes only one at a time.
#
#   hack/fuzz.sh DURATION
set -eu

cd "$(dirname "$0")/.."
grep -rEo --include='*_test.go' '^func Fuzz[A-Za-z0-9_]*' pkg services | while IFS=: read -r file declaration; do
	go test -run '^$' -fuzz "^${declaration#func }\$" -fuzztime "$1" "./$(dirname "$file")"
done

#!/bin/sh
# Packs the programs, the manifests and the manual into one archive, beside its checksum.
#
#   hack/dist.sh FOLDER VERSION REGISTRY
#
# The packed manifests name the images REGISTRY/PROGRAM:VERSION.
set -eu

mkdir -p "$1"
out=$(cd "$1" && pwd)
name=sickbay-$2-$(go env GOOS)-$(go env GOARCH)
stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
trap 'exit 130' INT TERM
cd "$(dirname "$0")/.."

make --no-print-directory build BIN="$stage/$name/bin" VERSION="$2"
cp -R deploy docs "$stage/$name"
find . -maxdepth 1 \( -name '*.md' -o -name 'LICENSE*' \) -exec cp {} "$stage/$name" \;
find "$stage/$name/deploy" \( -name '*.go' -o -name Dockerfile \) -delete
find "$stage/$name/deploy" -name '*.yaml' -exec sed -i -E "s|image: localhost/sickbay/([a-z-]+):dev|image: $3/\1:$2|" {} +

tar -C "$stage" --owner=0 --group=0 --sort=name -czf "$out/$name.tar.gz" "$name"
cd "$out"
sha256sum "$name.tar.gz" >"$name.tar.gz.sha256"
echo "$out/$name.tar.gz"

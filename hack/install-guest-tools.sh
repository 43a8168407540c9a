#!/bin/sh
# Installs, with apt, those programs for `make test-node` that are not on the PATH.
set -eu

if [ "$(uname -sm)" != 'Linux x86_64' ] || [ "$(id -u)" != 0 ]; then
	echo "make test-node needs root on x86-64 Linux, for its network namespace and the guest's files" >&2
	exit 1
fi

missing=
for need in qemu-system-x86_64:qemu-system-x86 qemu-aarch64-static:qemu-user-static mmdebstrap:mmdebstrap \
	buildah:buildah aarch64-linux-gnu-gcc:gcc-aarch64-linux-gnu ip:iproute2 mke2fs:e2fsprogs; do
	command -v "${need%:*}" >/dev/null || missing="$missing ${need#*:}"
done
[ -e /usr/aarch64-linux-gnu/include/stdio.h ] || missing="$missing libc6-dev-arm64-cross"
[ -e /usr/share/keyrings/debian-archive-keyring.gpg ] || missing="$missing debian-archive-keyring"
[ -n "$missing" ] || exit 0

if ! command -v apt-get >/dev/null; then
	echo "make test-node needs Debian or Ubuntu, with the packages$missing" >&2
	exit 1
fi
echo "Installing$missing"
apt-get -qq update
# shellcheck disable=SC2086 # one word for each package
DEBIAN_FRONTEND=noninteractive apt-get -qq install -y --no-install-recommends $missing

#!/bin/sh
# Makes the Debian system that `make test-node` boots, and links it as .tools/node/root. The same
# files are the compiler image and the source of the other base images. They are only packages, so
# they are fetched again only when this script changes.
set -eu

cache=$(cd "$(dirname "$0")/.." && pwd -P)/.tools/node
name=root-$(cksum <"$0" | cut -d' ' -f1)
mkdir -p "$cache"

if [ ! -e "$cache/$name" ]; then
	attempt=$(mktemp -d "$cache/attempt-XXXXXX")
	trap 'rm -rf --one-file-system "$attempt"' EXIT
	trap 'exit 130' INT TERM
	chmod 755 "$attempt"
	echo "Making the guest's root in .tools/node/"
	node=systemd,systemd-sysv,dbus,kmod,containerd,runc,containernetworking-plugins,iptables,iproute2,procps,mount,busybox-static
	# The kernel's package insists on some maker of an initrd. The guest boots without one.
	kernel=linux-image-cloud-amd64,tiny-initramfs,linux-headers-cloud-amd64
	compilers=make,gcc,libc6-dev,gcc-aarch64-linux-gnu,libc6-dev-arm64-cross
	apt-config dump | grep '^Acquire::\(https\?::\|Check-\)' >"$attempt/apt.conf" || true # such as a proxy
	unshare --mount mmdebstrap --quiet --mode=root --variant=essential --aptopt="$attempt/apt.conf" \
		--dpkgopt='path-exclude=/usr/share/doc/*' --dpkgopt='path-exclude=/usr/share/locale/*' \
		--dpkgopt='path-exclude=/usr/share/man/*' --dpkgopt=force-unsafe-io \
		--include="$node,$kernel,$compilers" bookworm "$attempt/tree"
	rm -rf --one-file-system "$cache"/root-*
	mv "$attempt/tree" "$cache/$name"
fi
ln -sfn "$name" "$cache/root"

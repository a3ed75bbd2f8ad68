#!/usr/bin/env bash
# Builds the Debian guest that the booted tests run in qemu, and installs the programs that they need. It needs root,
# apt-get, and the programs that tools.sh installs. It is safe to run again, also from several clones at once.
#
# The image is a directory in $LAB_TOOLS/guest with a kernel, an initrd and a disk. The directory's name is a hash of
# the image's inputs, so a change to them gives a new image. `guest.sh --path` prints that directory, and builds nothing.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/install.sh

cache=$tools/guest
overlay=test/lab/guest/testdata/root
coredns=coredns=1.8.4
suite=bookworm
packages=(
	linux-image-cloud-amd64 tiny-initramfs systemd-sysv systemd-resolved udev dbus kmod procps openssh-server
	iproute2 iptables nftables conntrack containerd runc containernetworking-plugins busybox-static
)

digest() { sha256sum | cut -c 1-16; }

overlay_files() { (cd "$overlay" && find . -type f | LC_ALL=C sort | xargs sha256sum); }

debian=$cache/debian-$(echo "$suite ${packages[*]}" | digest).tar
image=$cache/image-$({ cat scripts/guest.sh "$tools/.packages" 2>/dev/null || true; overlay_files; } | digest)

build_debian() {
	[[ -e $debian ]] && return
	echo "guest: downloading Debian $suite" >&2
	# mmdebstrap ignores this machine's apt settings, but it needs those for downloads, such as a proxy.
	apt-config dump Acquire | grep -e '^Acquire::https\?::' -e '^Acquire::Check-' >"$work/apt.conf" || true
	mmdebstrap --quiet --variant=apt --include="${packages[*]}" --aptopt="$work/apt.conf" "$suite" "$work/debian.tar"
	mv "$work/debian.tar" "$debian"
}

# Debian's kernel has the drivers for the disk as modules. This initrd loads them, and starts systemd.
build_initrd() {
	local root=$1 initrd=$work/initrd version module
	version=$(ls "$root/lib/modules")
	mkdir -p "$initrd"/{dev,root}
	cp "$root/bin/busybox" "$initrd"
	{
		echo '#!/busybox sh'
		for module in $(chroot "$root" modprobe --set-version "$version" --show-depends --all virtio_pci virtio_blk ext4 |
			awk '$1 == "insmod" && !seen[$2]++ { print $2 }'); do
			cp "$root$module" "$initrd"
			echo "/busybox insmod /${module##*/}"
		done
		echo '/busybox mount -t devtmpfs dev /dev'
		echo 'until /busybox mount -t ext4 /dev/vda /root; do /busybox sleep 1; done'
		echo 'exec /busybox switch_root /root /sbin/init'
	} >"$initrd/init"
	chmod +x "$initrd/init"
	(cd "$initrd" && find . | busybox cpio -o -H newc 2>/dev/null)
}

build_image() {
	[[ -e $image ]] && return
	echo "guest: building $image" >&2
	local root=$work/root
	mkdir "$root" "$work/image"
	tar -C "$root" --numeric-owner --exclude './dev/*' -xf "$debian"
	tar -C "$overlay" --owner 0 --group 0 --mode u=rwX,go=rX -c . | tar -C "$root" -x
	install "$tools"/bin/{kubelet,kubeadm,kube-proxy} "$tools/coredns/bin/coredns" "$root/usr/bin"

	# mmdebstrap copied these two files from this machine. The guest gets its name from the kernel's command line.
	rm -f "$root/etc/hostname" "$root/etc/resolv.conf"
	ln -s ../run/systemd/resolve/stub-resolv.conf "$root/etc/resolv.conf"
	sed -i 's/^root:[^:]*:/root::/' "$root/etc/shadow"
	mkdir -p "$root/etc/kubernetes/manifests"
	chroot "$root" systemctl --quiet enable systemd-networkd systemd-resolved
	chroot "$root" systemctl --quiet mask apt-daily.timer apt-daily-upgrade.timer e2scrub_reap.service getty.target

	cp "$root"/boot/vmlinuz-* "$work/image/kernel"
	build_initrd "$root" >"$work/image/initrd"
	mke2fs -q -t ext4 -d "$root" "$work/image/disk" 8G >/dev/null
	mv "$work/image" "$image"
}

if [[ ${1-} == --path ]]; then
	echo "$image"
	exit
fi
if ((EUID != 0)) || [[ $(uname -m) != x86_64 || ! -e $tools/bin/kubelet ]]; then
	echo "guest: the image was not built, because that needs root, an amd64 machine and Kubernetes from tools.sh" >&2
	exit
fi

mkdir -p "$cache"
exec 9>"$cache/lock"
flock 9
install_debian qemu-system-x86_64:qemu-system-x86 mmdebstrap:mmdebstrap mke2fs:e2fsprogs \
	qemu-img:qemu-utils /usr/share/OVMF/OVMF_CODE_4M.fd:ovmf
install_conda "$tools/coredns" "$coredns"
if ! have mmdebstrap || [[ ! -e $tools/coredns/bin/coredns ]]; then
	echo "guest: the image was not built, because mmdebstrap or CoreDNS is missing" >&2
	exit
fi

work=$(mktemp -d "$cache/work-XXXXXX")
trap 'rm -rf --one-file-system "$work"' EXIT
build_debian
build_image

#!/usr/bin/env bash
# Installs the programs that the lab and the linter need, as far as this machine allows, and reports what it could not
# install. It is safe to run again.
#
# Kubernetes, Helm, etcd, Vault and golangci-lint come from conda-forge and go into $LAB_TOOLS. That needs micromamba,
# mamba or conda to be installed already. The other programs come from Debian, which needs root.
set -euo pipefail

tools=${LAB_TOOLS:-${XDG_CACHE_HOME:-$HOME/.cache}/muster/tools}
conda_packages=(
	kubernetes-server=1.34.3 kubernetes-node=1.34.3 kubernetes-client=1.34.3 kubernetes-helm=4.2
	etcd=3.4 vault=2.0 golangci-lint=2.12.2
)
# Each entry is PROGRAM:PACKAGE. The package is installed if the program is missing.
debian_packages=(
	containerd:containerd runc:runc /usr/lib/cni/bridge:containernetworking-plugins
	busybox:busybox-static ip:iproute2 nft:nftables nsenter:util-linux systemd-analyze:systemd
	swtpm:swtpm swtpm_setup:swtpm-tools cloud-init:cloud-init curl:curl strace:strace
	chromium:chromium
)
PATH=$PATH:/usr/sbin:/sbin

install_conda() {
	[[ $(cat "$tools/.packages" 2>/dev/null) == "${conda_packages[*]}" ]] && return
	local conda
	if ! conda=$(command -v micromamba || command -v mamba || command -v conda); then
		echo "tools: Kubernetes was not installed, because that needs micromamba, mamba or conda" >&2
		return
	fi
	local verb=create
	[[ -d $tools/conda-meta ]] && verb=install
	echo "tools: installing ${conda_packages[*]} into $tools" >&2
	if "$conda" "$verb" --yes --quiet --prefix "$tools" --override-channels --channel conda-forge \
		"${conda_packages[@]}" >&2; then
		echo "${conda_packages[*]}" >"$tools/.packages"
	else
		echo "tools: Kubernetes was not installed: $conda failed" >&2
	fi
}

have() {
	local path
	path=$(command -v "$1") || return
	# The lab's image has no libraries, so a dynamic busybox would not run in it.
	[[ $1 != busybox ]] || ! ldd "$path" >/dev/null 2>&1
}

install_debian() {
	local missing=() entry
	for entry in "${debian_packages[@]}"; do
		have "${entry%%:*}" || missing+=("${entry##*:}")
	done
	((${#missing[@]})) || return 0
	if ((EUID != 0)) || ! command -v apt-get >/dev/null; then
		echo "tools: ${missing[*]} not installed, because that needs root and apt-get" >&2
		return
	fi
	echo "tools: installing ${missing[*]}" >&2
	export DEBIAN_FRONTEND=noninteractive
	if ! { apt-get -qq update &&
		apt-get -qq install --yes --no-install-recommends "${missing[@]}"; } >/dev/null; then
		echo "tools: ${missing[*]} not installed: apt-get failed" >&2
	fi
}

# The lab has no network, so Go must have fetched nfpm before a test builds packages.
build_nfpm() {
	go -C "$(dirname "$0")/.." tool -modfile=tools/dist/nfpm.mod -n nfpm >/dev/null ||
		echo "tools: nfpm was not built" >&2
}

install_conda
install_debian
build_nfpm

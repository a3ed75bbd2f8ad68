# Functions that install programs, for the other scripts to source. They report what this machine does not allow them
# to install, and do not fail. The tests that need those programs are then skipped.

tools=${LAB_TOOLS:-${XDG_CACHE_HOME:-$HOME/.cache}/muster/tools}
PATH=$PATH:/usr/sbin:/sbin

# install_conda PREFIX PACKAGE... installs packages from conda-forge. It needs micromamba, mamba or conda.
install_conda() {
	local prefix=$1
	shift
	[[ $(cat "$prefix/.packages" 2>/dev/null) == "$*" ]] && return
	local conda
	if ! conda=$(command -v micromamba || command -v mamba || command -v conda); then
		echo "tools: $* not installed, because that needs micromamba, mamba or conda" >&2
		return
	fi
	local verb=create
	[[ -d $prefix/conda-meta ]] && verb=install
	echo "tools: installing $* into $prefix" >&2
	if "$conda" "$verb" --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge "$@" >&2; then
		echo "$*" >"$prefix/.packages"
	else
		echo "tools: $* not installed: $conda failed" >&2
	fi
}

# have PROGRAM reports whether a program is installed. An absolute path names a file that need not be a program.
have() {
	local path
	if [[ $1 == /* ]]; then
		[[ -e $1 ]]
		return
	fi
	path=$(command -v "$1") || return
	# The lab's image has no libraries, so a dynamic busybox would not run in it.
	[[ $1 != busybox ]] || ! ldd "$path" >/dev/null 2>&1
}

# install_debian PROGRAM:PACKAGE... installs each package whose program is missing. It needs root and apt-get.
install_debian() {
	local missing=() entry
	for entry in "$@"; do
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

# unpack_debian PROGRAM:PACKAGE... unpacks each package, and the dependencies that this machine lacks, into
# $tools/debian. It is for daemons, whose packages would start and enable a service if they were installed. Each program
# must be in its package's /usr/sbin or /usr/bin, and gets a launcher in $tools/bin. It needs root and apt-get.
unpack_debian() {
	local root=$tools/debian programs=("${@%%:*}") packages=("${@##*:}")
	[[ $(cat "$root/.packages" 2>/dev/null) == "$*" ]] && return
	if ((EUID != 0)) || ! command -v apt-get >/dev/null; then
		echo "tools: ${programs[*]} not unpacked, because that needs root and apt-get" >&2
		return
	fi
	echo "tools: unpacking ${programs[*]} into $root" >&2
	rm -rf "$root"
	mkdir -p "$root/archives/partial" "$tools/bin"
	if ! { apt-get -qq update &&
		apt-get -qq install --yes --no-install-recommends --reinstall --download-only \
			-o "Dir::Cache::Archives=$root/archives" -o APT::Sandbox::User=root "${packages[@]}"; } >/dev/null; then
		echo "tools: ${programs[*]} not unpacked: apt-get failed" >&2
		return
	fi

	local archive program
	for archive in "$root"/archives/*.deb; do
		dpkg-deb --extract "$archive" "$root"
	done
	rm -r "$root/archives"
	for program in "${programs[@]}"; do
		cat >"$tools/bin/$program" <<-'END'
			#!/bin/sh
			root=$(dirname "$0")/../debian
			triplet=$(uname -m)-linux-gnu
			program=$root/usr/sbin/$(basename "$0")
			[ -e "$program" ] || program=$root/usr/bin/$(basename "$0")
			LD_LIBRARY_PATH=$root/usr/lib/$triplet:$root/lib/$triplet exec "$program" "$@"
		END
		chmod +x "$tools/bin/$program"
	done
	echo "$*" >"$root/.packages"
}

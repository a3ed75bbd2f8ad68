#!/bin/sh
set -e
# dpkg says "remove" and rpm says 0, unless this is an upgrade.
case $1 in remove | 0) ;; *) exit 0 ;; esac

for unit in muster-server.service muster-agent.service muster-relay.service; do
	own=/etc/systemd/system/$unit
	if [ -f "$own" ]; then
		# `muster ... install` wrote it, and a kubelet may depend on it.
		if grep -q '^ExecStart=/usr/bin/muster ' "$own"; then
			echo "muster: $own is left in place, and cannot start again without /usr/bin/muster" >&2
		fi
	elif [ -d /run/systemd/system ] && [ -f "/usr/lib/systemd/system/$unit" ]; then
		systemctl disable --now "$unit" || true
	fi
done

if [ -f /etc/systemd/system/kubelet.service.d/20-muster.conf ]; then
	echo "muster: the kubelet still uses the agent's certificates, which expire unless an agent renews them" >&2
fi

#!/bin/sh
# /var/lib/muster stays, even on a purge: it has keys that nothing can make again.
[ ! -d /run/systemd/system ] || systemctl daemon-reload || true

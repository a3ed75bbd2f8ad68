#!/bin/sh
# Enables and starts nothing: the package cannot know what this machine is to be.
set -e
[ -d /run/systemd/system ] || exit 0
systemctl daemon-reload || true
# What runs moves to the new binary. An agent may wait for approval, and an upgrade must not.
systemctl try-restart --no-block muster-server.service muster-agent.service || true
# Only `muster relay install` writes this unit.
[ ! -f /etc/systemd/system/muster-relay.service ] || systemctl try-restart --no-block muster-relay.service || true

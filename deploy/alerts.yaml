# Prometheus alert rules for muster. Those of severity page should wake someone.
groups:
  - name: muster
    rules:
      - alert: MusterCertificatesNotRenewed
        expr: max(muster_members_overdue) > 0
        for: 15m
        labels: {severity: page}
        annotations:
          summary: Members have not renewed their certificates, and will stop working.
          description: Run `muster doctor`, which names them.
      - alert: MusterAgentCertificateNotRenewed
        expr: >-
          (time() - muster_agent_certificate_issued_timestamp_seconds)
          > 0.7 * (muster_agent_certificate_expiry_timestamp_seconds - muster_agent_certificate_issued_timestamp_seconds)
        for: 15m
        labels: {severity: page}
        annotations:
          summary: An agent has not renewed a certificate.
          description: Run `muster doctor` on its machine.
      - alert: MusterDown
        expr: absent(muster_store_up == 1)
        for: 5m
        labels: {severity: page}
        annotations:
          summary: No muster server can use its store, so nothing is renewed or revoked.
      - alert: MusterMemberLocked
        expr: max(muster_members{state="locked"}) > 0
        labels: {severity: page}
        annotations:
          summary: Two machines use one member's key.
          description: See `muster get members --state locked`.
      - alert: MusterRevocationNotEnforced
        expr: time() - max(muster_webhook_last_asked_timestamp_seconds) > 300 and on () max(muster_members{state="active"}) > 0
        for: 10m
        labels: {severity: ticket}
        annotations:
          summary: No API server asks muster about revocation.
      - alert: MusterRolloutStopped
        expr: max(muster_rollout_stopped) > 0
        labels: {severity: ticket}
        annotations:
          summary: A change to the kubelet's configuration failed on a node, so the other nodes do not get it.
          description: Run `muster rollout status`, which names the node and the reason.
      - alert: MusterRolloutStalled
        expr: max(muster_rollout_nodes{state="waiting"}) > 0 and on () max(changes(muster_rollout_nodes[1h])) == 0
        for: 1h
        labels: {severity: ticket}
        annotations:
          summary: Nodes are waiting for a change to the kubelet's configuration, and none has taken it for an hour.
          description: Run `muster rollout status`. The rollout may be paused.
      - alert: MusterMembersUnhealthy
        expr: max(muster_members_unhealthy) > 0
        for: 10m
        labels: {severity: ticket}
        annotations:
          summary: Agents report problems on their machines.
          description: Run `muster get members --unhealthy`, which gives the reasons.
      - alert: MusterRelayUnreachable
        expr: max by (relay) (muster_relay_registered) == 0
        for: 10m
        labels: {severity: ticket}
        annotations:
          summary: No server is registered at a relay. Direct links still work, but agents cannot reconnect through it.
          description: Check that the relay runs, and run `muster doctor`.
      - alert: MusterCAExpiring
        expr: min by (keyset) (muster_ca_expiry_timestamp_seconds) - time() < 90 * 86400
        labels: {severity: ticket}
        annotations:
          summary: A CA expires within 90 days.
      - alert: MusterVaultDown
        expr: max(muster_vault_up) == 0
        for: 15m
        labels: {severity: ticket}
        annotations:
          summary: Secrets are delayed, because no server can use Vault.

# Prometheus alert rules for muster. docs/how-to/monitor.md explains how to load them.
# An alert with severity "page" should wake someone. An alert with severity "ticket" can wait for working hours.
groups:
  - name: muster
    rules:
      - alert: MusterCertificatesNotRenewed
        expr: max(muster_members_overdue) > 0
        for: 15m
        labels: {severity: page}
        annotations:
          summary: Some members have not renewed their certificates, and will stop working when those expire.
          description: >-
            Run `muster doctor` on a server to list the members. See docs/how-to/troubleshoot.md#a-member-is-overdue.
      - alert: MusterAgentCertificateNotRenewed
        expr: >-
          (time() - muster_agent_certificate_issued_timestamp_seconds)
          > 0.7 * (muster_agent_certificate_expiry_timestamp_seconds - muster_agent_certificate_issued_timestamp_seconds)
        for: 15m
        labels: {severity: page}
        annotations:
          summary: An agent has not renewed a certificate that is past 70% of its lifetime.
          description: Run `muster doctor` on the agent's machine. See docs/how-to/troubleshoot.md#a-member-is-overdue.
      - alert: MusterDown
        expr: absent(muster_store_up == 1)
        for: 5m
        labels: {severity: page}
        annotations:
          summary: No muster server is running with a usable store, so nothing can be renewed or revoked.
          description: >-
            Read `journalctl -u muster-server`, and check that Prometheus can reach the servers. See
            docs/how-to/troubleshoot.md#the-server-does-not-start.
      - alert: MusterStoreFull
        expr: max(muster_store_full) > 0
        for: 1m
        labels: {severity: page}
        annotations:
          summary: A server's disk is full, or etcd is at its quota, so joins, renewals and revocations can fail.
          description: Run `muster doctor` on a server for the fix. See docs/how-to/troubleshoot.md#the-store-is-full.
      - alert: MusterStoreTampered
        expr: max(muster_store_refused_records) > 0
        labels: {severity: page}
        annotations:
          summary: The store has records that no muster server wrote.
          description: >-
            Run `muster doctor` on a server to list them. See
            docs/how-to/troubleshoot.md#a-record-in-the-store-is-not-authentic.
      - alert: MusterMemberLocked
        expr: max(muster_members{state="locked"}) > 0
        labels: {severity: page}
        annotations:
          summary: A member is locked, because two machines have used its key.
          description: Run `muster get members --state locked`. See docs/how-to/unlock-a-member.md.
      - alert: MusterRevocationNotEnforced
        expr: time() - max(muster_webhook_last_asked_timestamp_seconds) > 300 and on () max(muster_members{state="active"}) > 0
        for: 10m
        labels: {severity: ticket}
        annotations:
          summary: No API server is calling muster's webhook, so revoked nodes can keep working.
          description: Run `muster doctor` on a server. See docs/how-to/troubleshoot.md#a-revoked-node-still-works.
      - alert: MusterRolloutStopped
        expr: max(muster_rollout_stopped) > 0
        labels: {severity: ticket}
        annotations:
          summary: A change to the kubelet's configuration failed on a node, so no more nodes get the change.
          description: >-
            Run `muster rollout status`, which names the node and the reason. See
            docs/how-to/change-kubelet-configuration.md.
      - alert: MusterRolloutStalled
        expr: max(muster_rollout_nodes{state="waiting"}) > 0 and on () max(changes(muster_rollout_nodes[1h])) == 0
        for: 1h
        labels: {severity: ticket}
        annotations:
          summary: A change to the kubelet's configuration has reached no more nodes for at least an hour.
          description: Run `muster rollout status`. If the rollout is paused, `muster rollout resume` continues it.
      - alert: MusterMembersUnhealthy
        expr: max(muster_members_unhealthy) > 0
        for: 10m
        labels: {severity: ticket}
        annotations:
          summary: Some agents report problems on their machines.
          description: Run `muster get members --unhealthy` to see the reasons.
      - alert: MusterRelayUnreachable
        expr: max by (relay) (muster_relay_registered) == 0
        for: 10m
        labels: {severity: ticket}
        annotations:
          summary: No server is registered at a relay, so agents cannot join or reconnect through that relay.
          description: >-
            Links that are already direct keep working. Check that the relay is running, and run `muster doctor` on a
            server.
      - alert: MusterCAExpiring
        expr: min by (keyset) (muster_ca_expiry_timestamp_seconds) - time() < 90 * 86400
        labels: {severity: ticket}
        annotations:
          summary: A CA expires within 90 days.
          description: Run `muster get keysets`, and rotate the CA. See docs/how-to/rotate-a-ca.md.
      - alert: MusterTrustedCAExpiring
        expr: >-
          min by (keyset, keypair, use) (muster_ca_certificate_expiry_timestamp_seconds{use!="signing"}) - time()
          < 90 * 86400
        labels: {severity: ticket}
        annotations:
          summary: A CA that does not sign, such as the issuer of a signing CA, expires within 90 days.
          description: Run `muster doctor` on a server, which names the CA and the fix.
      - alert: MusterSignerDown
        expr: muster_signer_up == 0
        for: 5m
        labels: {severity: page}
        annotations:
          summary: A server cannot sign with a CA key in Vault or in an HSM, so it cannot issue or renew certificates.
          description: Run `muster doctor` on that server, which names the key and the cause.
      - alert: MusterVaultDown
        expr: max(muster_vault_up) == 0
        for: 15m
        labels: {severity: ticket}
        annotations:
          summary: No server can use Vault, so members get no new or changed secrets.
          description: Check that Vault is running and unsealed, and run `muster doctor` on a server.
      - alert: MusterAuditCopyFailing
        expr: muster_audit_copy_up == 0
        for: 10m
        labels: {severity: ticket}
        annotations:
          summary: A server cannot copy the audit log to its --audit-dir, so a restore could undo new revocations.
          description: >-
            Run `muster doctor` on that server. See docs/how-to/troubleshoot.md#the-audit-log-cannot-be-copied.
      - alert: MusterBackupOverdue
        expr: time() - muster_backup_last_success_timestamp_seconds > 2 * muster_backup_interval_seconds
        for: 15m
        labels: {severity: ticket}
        annotations:
          summary: A server's --backup-dir has had no good backup for twice the time in --backup-every.
          description: >-
            Run `muster doctor` on that server. See docs/how-to/troubleshoot.md#cannot-make-a-scheduled-backup.

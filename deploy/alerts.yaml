# Prometheus alert rules for muster. docs/how-to/monitor.md explains how to load them.
# An alert with severity "page" should wake someone. An alert with severity "ticket" can wait for working hours.
#
# The rules assume that the servers which share a store have one Prometheus job to themselves. Those servers count the
# same members, and an agent links to each of them, so the rules combine their gauges with max. A "site" is a grant.
#
# One machine that is switched off causes no page. It causes tickets only until its certificates have expired.
# The files in test/monitoring/testdata have cases for every rule.
groups:
  - name: muster
    rules:
      # Servers and the store

      # This rule remembers each job that has had a muster server, for as long as the job has a target.
      - record: job:muster_store_up:seen
        expr: >-
          group by (job) (muster_store_up)
          or (last_over_time(job:muster_store_up:seen[1d]) and on (job) up)
      - alert: MusterDown
        expr: >-
          (job:muster_store_up:seen unless on (job) muster_store_up == 1)
          or absent(job:muster_store_up:seen)
        for: 5m
        labels: {severity: page}
        annotations:
          summary: No muster server is running with a usable store, so nothing can be renewed or revoked.
          description: >-
            Read `journalctl -u muster-server`, and check that Prometheus can reach the servers. See
            docs/how-to/troubleshoot.md#the-server-does-not-start.
      # While the store is full, no server can write its heartbeat.
      - alert: MusterServerDown
        expr: max by (job, server_id) (muster_server_up) == 0 unless on (job) muster_store_full == 1
        for: 10m
        labels: {severity: ticket}
        annotations:
          summary: Server {{ $labels.server_id }} has stopped, or cannot reach etcd. Another server is still running.
          description: >-
            Run `muster get servers`, and read `journalctl -u muster-server` on that server's machine. If the server is
            gone for good, run `muster delete server {{ $labels.server_id }}`. See docs/how-to/replace-a-server.md.
      - alert: MusterStoreFull
        expr: max by (job) (muster_store_full) > 0
        for: 1m
        labels: {severity: page}
        annotations:
          summary: A server's disk is full, or etcd is at its quota, so joins, renewals and revocations can fail.
          description: Run `muster doctor` on a server for the fix. See docs/how-to/troubleshoot.md#the-store-is-full.
      - alert: MusterStoreTampered
        expr: max by (job) (muster_store_refused_records) > 0
        labels: {severity: page}
        annotations:
          summary: The store has records that no muster server wrote.
          description: >-
            Run `muster doctor` on a server to list them. See
            docs/how-to/troubleshoot.md#a-record-in-the-store-is-not-authentic.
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

      # Sites
      #
      # In the pages about sites and renewals, last_over_time keeps the alert firing while a server restarts.

      - alert: MusterSiteDark
        expr: >-
          max by (job, grant) (last_over_time(muster_grant_members_linked[5m]))
          <= (max by (job, grant) (last_over_time(muster_grant_links_expected[5m])) >= 2) / 10
        for: 10m
        labels: {severity: page}
        annotations:
          summary: At least 90% of the running agents of grant {{ $labels.grant }} have lost their links.
          description: >-
            Check the site's power and network, and run `muster get members --grant {{ $labels.grant }}`. See
            docs/how-to/troubleshoot.md#a-site-is-dark.
      - alert: MusterSingleMemberSiteDark
        expr: >-
          max by (job, grant) (muster_grant_members_linked) == 0
          and max by (job, grant) (muster_grant_links_expected) == 1
          unless max by (job, grant) (muster_grant_members_expired) > 0
        for: 1h
        labels: {severity: ticket}
        annotations:
          summary: The only running agent of grant {{ $labels.grant }} has lost its link.
          description: >-
            Check the machine's power and network, and run `muster get members --grant {{ $labels.grant }}`. See
            docs/how-to/troubleshoot.md#a-site-is-dark.
      # This rule also covers a fleet in which every machine has a grant of its own.
      - alert: MusterMostSitesDark
        expr: >-
          (
            count by (job) (
              max by (job, grant) (last_over_time(muster_grant_members_linked[5m])) == 0
              and max by (job, grant) (last_over_time(muster_grant_links_expected[5m])) > 0
            ) >= 2
          ) > count by (job) (max by (job, grant) (last_over_time(muster_grant_links_expected[5m])) > 0) / 2
        for: 10m
        labels: {severity: page}
        annotations:
          summary: More than half of the sites have no link, so the fault is probably on the servers' side.
          description: >-
            Check the servers' firewall, DNS name, load balancer and relays, and run `muster doctor` on a server. See
            docs/how-to/troubleshoot.md#a-site-is-dark.

      # Renewals

      # A member that has a link is switched on, so one such member is enough. A member without a link may be off.
      - alert: MusterCertificatesNotRenewed
        expr: >-
          max by (job) (last_over_time(muster_grant_members_overdue_linked[5m])) > 0
          or (max by (job) (last_over_time(muster_members_overdue[5m])) >= 2)
          > max by (job) (last_over_time(muster_members{state="active"}[5m])) / 3
        for: 15m
        labels: {severity: page}
        annotations:
          summary: >-
            A connected member, or more than a third of all members, has not renewed its certificates. Members stop
            working when their certificates expire.
          description: >-
            Run `muster doctor` on a server to list the members. See docs/how-to/troubleshoot.md#a-member-is-overdue.
      # This rule also covers a site whose agents run with --once, and so never have a link.
      - alert: MusterSiteNotRenewed
        expr: >-
          (max by (job, grant) (last_over_time(muster_grant_members_overdue[5m])) >= 2)
          > max by (job, grant) (last_over_time(muster_grant_members{state="active"}[5m])) / 2
        for: 15m
        labels: {severity: page}
        annotations:
          summary: More than half of the members of grant {{ $labels.grant }} have not renewed their certificates.
          description: >-
            Run `muster get members --grant {{ $labels.grant }}`. See docs/how-to/troubleshoot.md#a-member-is-overdue.
      - alert: MusterMembersOverdue
        expr: max by (job, grant) (muster_grant_members_overdue - muster_grant_members_expired) > 0
        for: 15m
        labels: {severity: ticket}
        annotations:
          summary: A member of grant {{ $labels.grant }} has not renewed a certificate that will soon expire.
          description: >-
            If the machine is switched on, check its agent. Run `muster doctor` on a server to list the members. See
            docs/how-to/troubleshoot.md#a-member-is-overdue.
      # A machine that is switched off cannot be scraped, so it ends this alert.
      - alert: MusterAgentCertificateNotRenewed
        expr: >-
          (time() - muster_agent_certificate_issued_timestamp_seconds)
          > 0.7
          * (muster_agent_certificate_expiry_timestamp_seconds - muster_agent_certificate_issued_timestamp_seconds)
        for: 15m
        labels: {severity: page}
        annotations:
          summary: An agent has not renewed a certificate that is past 70% of its lifetime.
          description: Run `muster doctor` on the agent's machine. See docs/how-to/troubleshoot.md#a-member-is-overdue.

      # Joins and members

      - alert: MusterApprovalsWaiting
        expr: >-
          max by (job, grant) (muster_grant_members{state="pending"})
          + max by (job, grant) (muster_grant_keys_waiting) > 0
        for: 1h
        labels: {severity: ticket}
        annotations:
          summary: Machines of grant {{ $labels.grant }} have been waiting for approval for an hour.
          description: >-
            Run `muster get members --grant {{ $labels.grant }}`, and look for the state pending and at the column
            WAITING. Approve or deny each machine. See docs/how-to/troubleshoot.md#a-member-is-pending.
      # An agent stops after a refusal, so one refusal is enough. Each server counts only the joins that it has refused.
      - alert: MusterJoinsRefused
        expr: sum by (job, grant, code) (increase(muster_grant_joins_refused_total[1h])) > 0
        labels: {severity: ticket}
        annotations:
          summary: Grant {{ $labels.grant }} has refused a join in the last hour, with the code {{ $labels.code }}.
          description: >-
            Run `muster audit log --action refuse --since 2h`. If that shows nothing, look for "refused" in the
            servers' logs. See docs/how-to/troubleshoot.md#the-agent-does-not-join.
      # A lock lasts even if the machine is switched off, because someone else may have the member's key.
      - alert: MusterMemberLocked
        expr: max by (job) (muster_members{state="locked"}) > 0
        labels: {severity: page}
        annotations:
          summary: A member is locked, because two machines have used its key.
          description: Run `muster get members --state locked`. See docs/how-to/unlock-a-member.md.
      - alert: MusterMembersUnhealthy
        expr: max by (job, grant) (muster_grant_members_unhealthy - muster_grant_members_unhealthy_offline) > 0
        for: 10m
        labels: {severity: ticket}
        annotations:
          summary: Some agents of grant {{ $labels.grant }} report problems on their machines.
          description: Run `muster get members --unhealthy` to see the reasons.

      # The cluster

      # If every active member is offline, the API server has no reason to call the webhook.
      - alert: MusterRevocationNotEnforced
        expr: >-
          time() - max by (job) (muster_webhook_last_asked_timestamp_seconds) > 300
          and max by (job) (muster_members{state="active"}) > 0
          unless sum by (job) (min by (job, grant) (muster_grant_links_expected - muster_grant_members_linked))
          >= max by (job) (muster_members{state="active"})
        for: 10m
        labels: {severity: ticket}
        annotations:
          summary: No API server is calling muster's webhook, so revoked nodes can keep working.
          description: Run `muster doctor` on a server. See docs/how-to/troubleshoot.md#a-revoked-node-still-works.
      - alert: MusterRolloutStopped
        expr: max by (job) (muster_rollout_stopped) > 0
        labels: {severity: ticket}
        annotations:
          summary: A change to the kubelet's configuration failed on a node, so no more nodes get the change.
          description: >-
            Run `muster rollout status`, which names the node and the reason. See
            docs/how-to/change-kubelet-configuration.md.
      # A node that is switched off has the state "offline", and not "waiting". Only the updated nodes show progress.
      - alert: MusterRolloutStalled
        expr: >-
          max by (job) (muster_rollout_nodes{state="waiting"}) > 0
          and max by (job) (changes(muster_rollout_nodes{state="updated"}[1h])) == 0
        for: 1h
        labels: {severity: ticket}
        annotations:
          summary: A change to the kubelet's configuration has reached no more nodes for at least an hour.
          description: Run `muster rollout status`. If the rollout is paused, `muster rollout resume` continues it.

      # CAs, relays and Vault

      - alert: MusterCAExpiring
        expr: min by (job, keyset) (muster_ca_expiry_timestamp_seconds) - time() < 90 * 86400
        labels: {severity: ticket}
        annotations:
          summary: A CA expires within 90 days.
          description: Run `muster get keysets`, and rotate the CA. See docs/how-to/rotate-a-ca.md.
      - alert: MusterTrustedCAExpiring
        expr: >-
          min by (job, keyset, keypair, use) (muster_ca_certificate_expiry_timestamp_seconds{use!="signing"}) - time()
          < 90 * 86400
        labels: {severity: ticket}
        annotations:
          summary: A CA that does not sign, such as the issuer of a signing CA, expires within 90 days.
          description: Run `muster doctor` on a server, which names the CA and the fix.
      - alert: MusterCRLExpiring
        expr: >-
          min by (job, grant, issuer) (muster_crl_expiry_timestamp_seconds - muster_crl_warning_seconds) < time()
        labels: {severity: ticket}
        annotations:
          summary: A CRL of a grant will soon expire, or has expired. The devices of its CA then cannot join.
          description: Run `muster doctor`, which names the CRL. Have the CA issue a new one.
      - alert: MusterCRLFetchFailing
        expr: max by (job, grant, index) (muster_crl_fetch_up) == 0
        for: 15m
        labels: {severity: ticket}
        annotations:
          summary: A CRL cannot be fetched, so the CA's new revocations do not reach muster.
          description: Run `muster status`, which names the entry of the grant's crlURLs and the cause.
      - alert: MusterSignerDown
        expr: muster_signer_up == 0
        for: 5m
        labels: {severity: page}
        annotations:
          summary: A server cannot sign with a CA key in Vault or in an HSM, so it cannot issue or renew certificates.
          description: Run `muster doctor` on that server, which names the key and the cause.
      - alert: MusterRelayUnreachable
        expr: max by (job, relay) (muster_relay_registered) == 0
        for: 10m
        labels: {severity: ticket}
        annotations:
          summary: No server is registered at a relay, so agents cannot join or reconnect through that relay.
          description: >-
            Links that are already direct keep working. Check that the relay is running, and run `muster doctor` on a
            server.
      - alert: MusterVaultDown
        expr: max by (job) (muster_vault_up) == 0
        for: 15m
        labels: {severity: ticket}
        annotations:
          summary: No server can use Vault, so members get no new or changed secrets.
          description: Check that Vault is running and unsealed, and run `muster doctor` on a server.

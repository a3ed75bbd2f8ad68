# Cases for deploy/alerts.yaml. Run them with `promtool test rules alerts_test.yaml`.
#
# Each check lists all alerts that fire, so it also shows that no other alert does. A series has one sample a minute,
# and "1x9" is ten samples of the value 1. The jobs "m" and "other" are two musters. The instances a, b and c are the
# servers of one muster.
rule_files:
  - ../../../deploy/alerts.yaml
evaluation_interval: 1m

tests:
  - name: a healthy muster has no alerts
    interval: 1m
    input_series:
      - &store-up {series: 'muster_store_up{job="m"}', values: 1x300}
      - {series: 'up{job="m"}', values: 1x130}
      - {series: 'up{job="not-muster"}', values: 0x130}
      - {series: 'muster_server_up{job="m", server_id="a"}', values: 1x130}
      - {series: 'muster_store_full{job="m"}', values: 0x130}
      - {series: 'muster_store_refused_records{job="m"}', values: 0x130}
      - {series: 'muster_audit_copy_up{job="m"}', values: 1x130}
      - {series: 'muster_backup_last_success_timestamp_seconds{job="m"}', values: 0x59 3600x70}
      - {series: 'muster_backup_interval_seconds{job="m"}', values: 3600x130}
      - {series: 'muster_members{job="m", state="active"}', values: 5x130}
      - {series: 'muster_members{job="m", state="locked"}', values: 0x130}
      - {series: 'muster_members_overdue{job="m"}', values: 0x130}
      - {series: 'muster_grant_members{job="m", grant="paris", state="active"}', values: 5x130}
      - {series: 'muster_grant_members{job="m", grant="paris", state="pending"}', values: 0x130}
      - {series: 'muster_grant_members_overdue{job="m", grant="paris"}', values: 0x130}
      - {series: 'muster_grant_members_overdue_linked{job="m", grant="paris"}', values: 0x130}
      - {series: 'muster_grant_members_expired{job="m", grant="paris"}', values: 0x130}
      - {series: 'muster_grant_members_unhealthy{job="m", grant="paris"}', values: 0x130}
      - {series: 'muster_grant_members_unhealthy_offline{job="m", grant="paris"}', values: 0x130}
      - {series: 'muster_grant_keys_waiting{job="m", grant="paris"}', values: 0x130}
      - {series: 'muster_grant_links_expected{job="m", grant="paris"}', values: 5x130}
      - {series: 'muster_grant_members_linked{job="m", grant="paris"}', values: 5x130}
      - {series: 'muster_grant_joins_refused_total{job="m", grant="paris", code="revoked"}', values: 3x130}
      - {series: 'muster_webhook_last_asked_timestamp_seconds{job="m"}', values: 0+60x130}
      - {series: 'muster_rollout_stopped{job="m"}', values: 0x130}
      - {series: 'muster_rollout_nodes{job="m", state="waiting"}', values: 0x130}
      - {series: 'muster_rollout_nodes{job="m", state="updated"}', values: 5x130}
      - {series: 'muster_ca_expiry_timestamp_seconds{job="m", keyset="root"}', values: 8000000x130}
      - {series: 'muster_ca_certificate_expiry_timestamp_seconds{job="m", use="issuer"}', values: 8000000x130}
      - {series: 'muster_signer_up{job="m"}', values: 1x130}
      - {series: 'muster_relay_registered{job="m", relay="r:443"}', values: 1x130}
      - {series: 'muster_vault_up{job="m"}', values: 1x130}
      - {series: 'muster_agent_certificate_issued_timestamp_seconds{job="agents"}', values: 0x130}
      - {series: 'muster_agent_certificate_expiry_timestamp_seconds{job="agents"}', values: 12000x130}
    promql_expr_test:
      - expr: &ever-fired group without (alertstate) (last_over_time(ALERTS{alertstate="firing"}[2d]))
        eval_time: 130m

  # Servers and the store

  - name: the only server of one muster is down
    interval: 1m
    input_series:
      - {series: 'muster_store_up{job="m"}', values: 1x4 stale}
      - {series: 'up{job="m"}', values: 1x4 0x10}
      - {series: 'muster_store_up{job="other"}', values: 1x10}
    promql_expr_test:
      - expr: &firing group without (alertstate) (ALERTS{alertstate="firing"})
        eval_time: 9m
      - expr: *firing
        eval_time: 10m
        exp_samples: &down
          - {labels: '{alertname="MusterDown", severity="page", job="m"}', value: 1}

  - name: no server can use the store
    interval: 1m
    input_series:
      - {series: 'muster_store_up{job="m", instance="a"}', values: 0x20}
      - {series: 'muster_store_up{job="m", instance="b"}', values: 1x9 0x10}
    promql_expr_test:
      - {expr: *firing, eval_time: 14m}
      - {expr: *firing, eval_time: 15m, exp_samples: *down}

  - name: Prometheus has never reached a server
    interval: 1m
    input_series:
      - {series: 'up{job="m"}', values: 0x10}
    promql_expr_test:
      - expr: *firing
        eval_time: 5m
        exp_samples:
          - {labels: '{alertname="MusterDown", severity="page"}', value: 1}

  - name: one of two musters is removed from Prometheus
    interval: 1m
    input_series:
      - *store-up
      - {series: 'muster_store_up{job="other"}', values: 1x4 stale}
      - {series: 'up{job="other"}', values: 1x4 stale}
    promql_expr_test:
      - {expr: *ever-fired, eval_time: 30m}

  - name: one server of three restarts, then stops, and is then deleted
    interval: 1m
    input_series:
      - *store-up
      - {series: 'muster_server_up{job="m", instance="a", server_id="a"}', values: 1x50}
      - {series: 'muster_server_up{job="m", instance="a", server_id="c"}', values: 0x4 1x9 0x19 stale}
      - {series: 'muster_server_up{job="m", instance="b", server_id="c"}', values: 0x4 1x9 0x19 stale}
    promql_expr_test:
      - {expr: *ever-fired, eval_time: 24m}
      - expr: *firing
        eval_time: 25m
        exp_samples:
          - {labels: '{alertname="MusterServerDown", severity="ticket", job="m", server_id="c"}', value: 1}
      - {expr: *firing, eval_time: 35m}
    alert_rule_test:
      - alertname: MusterServerDown
        eval_time: 29m
        exp_alerts:
          - exp_labels: {severity: ticket, job: m, server_id: c}
            exp_annotations:
              summary: Server c has stopped, or cannot reach etcd. Another server is still running.
              description: >-
                Run `muster get servers`, and read `journalctl -u muster-server` on that server's machine. If the
                server is gone for good, run `muster delete server c`. See docs/how-to/replace-a-server.md.

  - name: a full store is not blamed on the servers
    interval: 1m
    input_series:
      - *store-up
      - {series: 'muster_store_full{job="m"}', values: 1x20}
      - {series: 'muster_server_up{job="m", server_id="a"}', values: 0x20}
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="MusterStoreFull", severity="page", job="m"}', value: 1}

  - name: a fault of one server fires although another server is healthy
    interval: 1m
    input_series:
      - *store-up
      - {series: 'muster_store_refused_records{job="m", instance="a"}', values: 1x20}
      - {series: 'muster_store_refused_records{job="m", instance="b"}', values: 0x20}
      - {series: 'muster_audit_copy_up{job="m", instance="a"}', values: 0x20}
      - {series: 'muster_audit_copy_up{job="m", instance="b"}', values: 1x20}
      - {series: 'muster_signer_up{job="m", instance="a"}', values: 0x20}
      - {series: 'muster_signer_up{job="m", instance="b"}', values: 1x20}
      - {series: 'muster_backup_last_success_timestamp_seconds{job="m", instance="a"}', values: 0x20}
      - {series: 'muster_backup_interval_seconds{job="m", instance="a"}', values: 60x20}
      # One server that reaches the relay and Vault is enough.
      - {series: 'muster_relay_registered{job="m", instance="a", relay="r:443"}', values: 0x20}
      - {series: 'muster_relay_registered{job="m", instance="b", relay="r:443"}', values: 1x20}
      - {series: 'muster_vault_up{job="m", instance="a"}', values: 0x20}
      - {series: 'muster_vault_up{job="m", instance="b"}', values: 1x20}
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="MusterStoreTampered", severity="page", job="m"}', value: 1}
          - {labels: '{alertname="MusterSignerDown", severity="page", job="m", instance="a"}', value: 1}
          - {labels: '{alertname="MusterAuditCopyFailing", severity="ticket", job="m", instance="a"}', value: 1}
          - {labels: '{alertname="MusterBackupOverdue", severity="ticket", job="m", instance="a"}', value: 1}

  # Sites

  - name: a site goes dark, stays dark while the server restarts, and comes back
    interval: 1m
    input_series:
      - *store-up
      - {series: 'muster_grant_links_expected{job="m", grant="paris"}', values: 20x29 stale _ 20x30}
      - {series: 'muster_grant_members_linked{job="m", grant="paris"}', values: 20x4 2x24 stale _ 2x9 20x20}
      - {series: 'muster_grant_links_expected{job="m", grant="rome"}', values: 20x60}
      - {series: 'muster_grant_members_linked{job="m", grant="rome"}', values: 3x60}
      - {series: 'muster_grant_links_expected{job="other", grant="paris"}', values: 20x60}
      - {series: 'muster_grant_members_linked{job="other", grant="paris"}', values: 20x60}
    promql_expr_test:
      - {expr: *firing, eval_time: 14m}
      - expr: *firing
        eval_time: 15m
        exp_samples: &paris-dark
          - {labels: '{alertname="MusterSiteDark", severity="page", job="m", grant="paris"}', value: 1}
      - {expr: *firing, eval_time: 31m, exp_samples: *paris-dark}
      - {expr: *firing, eval_time: 35m, exp_samples: *paris-dark}
      - {expr: *firing, eval_time: 42m}

  - name: with three servers, a site is dark only if no server has its links
    interval: 1m
    input_series:
      - *store-up
      - {series: 'muster_grant_links_expected{job="m", instance="a", grant="paris"}', values: 20x30}
      - {series: 'muster_grant_links_expected{job="m", instance="b", grant="paris"}', values: 20x30}
      - {series: 'muster_grant_links_expected{job="m", instance="c", grant="paris"}', values: 20x30}
      - {series: 'muster_grant_members_linked{job="m", instance="a", grant="paris"}', values: 5x14 1x15}
      - {series: 'muster_grant_members_linked{job="m", instance="b", grant="paris"}', values: 0x14 1x15}
      - {series: 'muster_grant_members_linked{job="m", instance="c", grant="paris"}', values: 0x14 1x15}
    promql_expr_test:
      - {expr: *ever-fired, eval_time: 24m}
      - {expr: *firing, eval_time: 25m, exp_samples: *paris-dark}

  - name: grants that expect no link are not dark, and neither is a site while its agents reconnect
    interval: 1m
    input_series:
      - *store-up
      - {series: 'muster_grant_links_expected{job="m", grant="empty"}', values: 0x70}
      - {series: 'muster_grant_members_linked{job="m", grant="empty"}', values: 0x70}
      - {series: 'muster_grant_links_expected{job="m", grant="once"}', values: 0x70}
      - {series: 'muster_grant_members_linked{job="m", grant="once"}', values: 0x70}
      - {series: 'muster_grant_members{job="m", grant="once", state="active"}', values: 30x70}
      - {series: 'muster_grant_links_expected{job="m", grant="paris"}', values: 20x4 stale _ 20x70}
      - {series: 'muster_grant_members_linked{job="m", grant="paris"}', values: 20x4 stale _ 0 0 20x70}
    promql_expr_test:
      - {expr: *ever-fired, eval_time: 70m}

  - name: most sites go dark, and each has only one machine
    interval: 1m
    input_series:
      - *store-up
      - {series: 'muster_grant_links_expected{job="m", grant="shop-1"}', values: 1x30}
      - {series: 'muster_grant_links_expected{job="m", grant="shop-2"}', values: 1x30}
      - {series: 'muster_grant_links_expected{job="m", grant="shop-3"}', values: 1x30}
      - {series: 'muster_grant_links_expected{job="m", grant="shop-4"}', values: 1x30}
      - {series: 'muster_grant_members_linked{job="m", grant="shop-1"}', values: 0x30}
      - {series: 'muster_grant_members_linked{job="m", grant="shop-2"}', values: 0x30}
      - {series: 'muster_grant_members_linked{job="m", grant="shop-3"}', values: 1x14 0x15}
      - {series: 'muster_grant_members_linked{job="m", grant="shop-4"}', values: 1x30}
    promql_expr_test:
      - {expr: *ever-fired, eval_time: 24m}
      - expr: *firing
        eval_time: 25m
        exp_samples:
          - {labels: '{alertname="MusterMostSitesDark", severity="page", job="m"}', value: 1}

  # Machines that are switched off

  - name: the only machine is switched off while unhealthy, is overdue after 2 hours, and expires after 3 hours
    interval: 1m
    input_series:
      - *store-up
      - {series: 'muster_members{job="m", state="active"}', values: 1x300}
      - {series: 'muster_members_overdue{job="m"}', values: 0x119 1x180}
      - {series: 'muster_grant_members{job="m", grant="shop", state="active"}', values: 1x300}
      - {series: 'muster_grant_links_expected{job="m", grant="shop"}', values: 1x300}
      - {series: 'muster_grant_members_linked{job="m", grant="shop"}', values: 1 0x300}
      - {series: 'muster_grant_members_overdue{job="m", grant="shop"}', values: 0x119 1x180}
      - {series: 'muster_grant_members_overdue_linked{job="m", grant="shop"}', values: 0x300}
      - {series: 'muster_grant_members_expired{job="m", grant="shop"}', values: 0x179 1x120}
      - {series: 'muster_grant_members_unhealthy{job="m", grant="shop"}', values: 1x300}
      - {series: 'muster_grant_members_unhealthy_offline{job="m", grant="shop"}', values: 0 1x300}
      - {series: 'muster_webhook_last_asked_timestamp_seconds{job="m"}', values: 0x300}
      - {series: 'muster_rollout_nodes{job="m", state="updated"}', values: 0x300}
      - {series: 'muster_rollout_nodes{job="m", state="waiting"}', values: 1x5 0x300}
      - {series: 'muster_rollout_nodes{job="m", state="offline"}', values: 0x5 1x300}
      - {series: 'muster_agent_certificate_issued_timestamp_seconds{job="agents"}', values: 0 stale}
      - {series: 'muster_agent_certificate_expiry_timestamp_seconds{job="agents"}', values: 10800 stale}
    promql_expr_test:
      - {expr: *ever-fired, eval_time: 60m}
      - expr: *ever-fired
        eval_time: 300m
        exp_samples:
          - {labels: '{alertname="MusterSingleMemberSiteDark", severity="ticket", job="m", grant="shop"}', value: 1}
          - {labels: '{alertname="MusterMembersOverdue", severity="ticket", job="m", grant="shop"}', value: 1}
      - {expr: *firing, eval_time: 180m}
      - {expr: *firing, eval_time: 300m}

  - name: half of a site and a third of the fleet have long been switched off
    interval: 1m
    input_series:
      - *store-up
      - {series: 'muster_members{job="m", instance="a", state="active"}', values: 6x70}
      - {series: 'muster_members_overdue{job="m", instance="a"}', values: 2x70}
      - {series: 'muster_members_overdue{job="m", instance="b"}', values: 2x70}
      - {series: 'muster_grant_members{job="m", instance="a", grant="paris", state="active"}', values: 4x70}
      - {series: 'muster_grant_links_expected{job="m", instance="a", grant="paris"}', values: 4x70}
      - {series: 'muster_grant_members_linked{job="m", instance="a", grant="paris"}', values: 2x70}
      - {series: 'muster_grant_members_overdue{job="m", instance="a", grant="paris"}', values: 2x70}
      - {series: 'muster_grant_members_overdue{job="m", instance="b", grant="paris"}', values: 2x70}
      - {series: 'muster_grant_members_expired{job="m", instance="a", grant="paris"}', values: 2x70}
      - {series: 'muster_grant_members_expired{job="m", instance="b", grant="paris"}', values: 2x70}
    promql_expr_test:
      - {expr: *ever-fired, eval_time: 70m}

  # Renewals

  - name: one connected member cannot renew
    interval: 1m
    input_series:
      - *store-up
      - {series: 'muster_members{job="m", state="active"}', values: 100x20}
      - {series: 'muster_members_overdue{job="m"}', values: 1x20}
      - {series: 'muster_grant_members_overdue_linked{job="m", instance="a", grant="paris"}', values: 0x20}
      - {series: 'muster_grant_members_overdue_linked{job="m", instance="b", grant="paris"}', values: 1x20}
      - {series: 'muster_agent_certificate_issued_timestamp_seconds{job="agents"}', values: 0x20}
      - {series: 'muster_agent_certificate_expiry_timestamp_seconds{job="agents"}', values: 200x20}
    promql_expr_test:
      - {expr: *firing, eval_time: 14m}
      - expr: *firing
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="MusterCertificatesNotRenewed", severity="page", job="m"}', value: 1}
          - {labels: '{alertname="MusterAgentCertificateNotRenewed", severity="page", job="agents"}', value: 1}

  - name: a fleet without links stops renewing, and the pages outlast a restart and the certificates
    interval: 1m
    input_series:
      - *store-up
      - {series: 'muster_members{job="m", state="active"}', values: 10x29 stale 10x90}
      - {series: 'muster_members_overdue{job="m"}', values: 4x29 stale 10x90}
      - {series: 'muster_members{job="other", state="active"}', values: 1000x120}
      - {series: 'muster_grant_members{job="m", grant="once", state="active"}', values: 7x29 stale 7x90}
      - {series: 'muster_grant_members_overdue{job="m", grant="once"}', values: 4x29 stale 7x90}
      - {series: 'muster_grant_members_expired{job="m", grant="once"}', values: 4x29 stale 7x90}
    promql_expr_test:
      - {expr: *firing, eval_time: 14m}
      - expr: *firing
        eval_time: 15m
        exp_samples: &not-renewed
          - {labels: '{alertname="MusterCertificatesNotRenewed", severity="page", job="m"}', value: 1}
          - {labels: '{alertname="MusterSiteNotRenewed", severity="page", job="m", grant="once"}', value: 1}
      - {expr: *firing, eval_time: 32m, exp_samples: *not-renewed}
      - {expr: *firing, eval_time: 120m, exp_samples: *not-renewed}

  # Joins and members

  - name: a new machine and a replacement wait for an hour, and another machine is approved in time
    interval: 1m
    input_series:
      - *store-up
      - {series: 'muster_grant_members{job="m", grant="paris", state="pending"}', values: 1x70}
      - {series: 'muster_grant_keys_waiting{job="m", grant="paris"}', values: 0x70}
      - {series: 'muster_grant_members{job="m", grant="rome", state="pending"}', values: 0x70}
      - {series: 'muster_grant_keys_waiting{job="m", grant="rome"}', values: 1x70}
      - {series: 'muster_grant_members{job="m", grant="oslo", state="pending"}', values: 1x50 0x20}
      - {series: 'muster_grant_keys_waiting{job="m", grant="oslo"}', values: 0x70}
    promql_expr_test:
      - {expr: *ever-fired, eval_time: 59m}
      - expr: *firing
        eval_time: 60m
        exp_samples:
          - {labels: '{alertname="MusterApprovalsWaiting", severity="ticket", job="m", grant="paris"}', value: 1}
          - {labels: '{alertname="MusterApprovalsWaiting", severity="ticket", job="m", grant="rome"}', value: 1}

  - name: one server refuses one join, while another restarts and a scanner asks for unknown grants
    interval: 1m
    input_series:
      - *store-up
      - series: 'muster_grant_joins_refused_total{job="m", instance="a", grant="paris", code="ticket_spent"}'
        values: 7x4 0x75
      - series: 'muster_grant_joins_refused_total{job="m", instance="b", grant="paris", code="ticket_spent"}'
        values: 0x9 1x70
      - {series: 'muster_requests_total{job="m", route="POST /v1/join", code="unknown_grant"}', values: 0+100x80}
    promql_expr_test:
      - {expr: *ever-fired, eval_time: 9m}
      - expr: *firing
        eval_time: 10m
        exp_samples:
          - labels: '{alertname="MusterJoinsRefused", severity="ticket", job="m", grant="paris", code="ticket_spent"}'
            value: 1
      - {expr: *firing, eval_time: 71m}

  - name: a member is locked, and an unhealthy member is linked to one of two servers
    interval: 1m
    input_series:
      - *store-up
      - {series: 'muster_members{job="m", state="locked"}', values: 1x10}
      - {series: 'muster_grant_members_unhealthy{job="m", instance="a", grant="paris"}', values: 1x10}
      - {series: 'muster_grant_members_unhealthy{job="m", instance="b", grant="paris"}', values: 1x10}
      - {series: 'muster_grant_members_unhealthy_offline{job="m", instance="a", grant="paris"}', values: 1x10}
      - {series: 'muster_grant_members_unhealthy_offline{job="m", instance="b", grant="paris"}', values: 0x10}
    promql_expr_test:
      - expr: *firing
        eval_time: 10m
        exp_samples:
          - {labels: '{alertname="MusterMemberLocked", severity="page", job="m"}', value: 1}
          - {labels: '{alertname="MusterMembersUnhealthy", severity="ticket", job="m", grant="paris"}', value: 1}

  # The cluster, CAs, relays and Vault

  - name: a rollout stalls while a node comes and goes, and the rollout of another muster makes progress
    interval: 1m
    input_series:
      - *store-up
      - {series: 'muster_rollout_nodes{job="m", state="updated"}', values: 1x60}
      - {series: 'muster_rollout_nodes{job="m", state="waiting"}', values: 4x29 3x30}
      - {series: 'muster_rollout_nodes{job="m", state="offline"}', values: 0x29 1x30}
      - {series: 'muster_rollout_nodes{job="other", state="updated"}', values: 0+1x60}
      - {series: 'muster_rollout_nodes{job="other", state="waiting"}', values: 100-1x60}
    promql_expr_test:
      - {expr: *firing, eval_time: 59m}
      - expr: *firing
        eval_time: 60m
        exp_samples:
          - {labels: '{alertname="MusterRolloutStalled", severity="ticket", job="m"}', value: 1}

  - name: a healthy muster does not hide the faults of another
    interval: 1m
    input_series:
      - *store-up
      - {series: 'muster_members{job="m", state="active"}', values: 2x20}
      - {series: 'muster_grant_links_expected{job="m", instance="a", grant="paris"}', values: 2x20}
      - {series: 'muster_grant_links_expected{job="m", instance="b", grant="paris"}', values: 2x20}
      - {series: 'muster_grant_members_linked{job="m", instance="a", grant="paris"}', values: 1x20}
      - {series: 'muster_grant_members_linked{job="m", instance="b", grant="paris"}', values: 0x20}
      - {series: 'muster_webhook_last_asked_timestamp_seconds{job="m"}', values: 0x20}
      - {series: 'muster_webhook_last_asked_timestamp_seconds{job="other"}', values: 0+60x20}
      - {series: 'muster_rollout_stopped{job="m"}', values: 1x20}
      - {series: 'muster_relay_registered{job="m", relay="r:443"}', values: 0x20}
      - {series: 'muster_relay_registered{job="other", relay="r:443"}', values: 1x20}
      - {series: 'muster_vault_up{job="m"}', values: 0x20}
      - {series: 'muster_vault_up{job="other"}', values: 1x20}
      - {series: 'muster_ca_expiry_timestamp_seconds{job="m", keyset="root"}', values: 7000000x20}
      - {series: 'muster_ca_certificate_expiry_timestamp_seconds{job="m", use="signing"}', values: 7000000x20}
      - {series: 'muster_ca_certificate_expiry_timestamp_seconds{job="m", use="issuer"}', values: 7000000x20}
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="MusterRevocationNotEnforced", severity="ticket", job="m"}', value: 1}
          - {labels: '{alertname="MusterRolloutStopped", severity="ticket", job="m"}', value: 1}
          - {labels: '{alertname="MusterRelayUnreachable", severity="ticket", job="m", relay="r:443"}', value: 1}
          - {labels: '{alertname="MusterVaultDown", severity="ticket", job="m"}', value: 1}
          - {labels: '{alertname="MusterCAExpiring", severity="ticket", job="m", keyset="root"}', value: 1}
          - {labels: '{alertname="MusterTrustedCAExpiring", severity="ticket", job="m", use="issuer"}', value: 1}

  # CRLs

  - name: a CRL is about to expire, and its URL keeps failing
    interval: 1m
    input_series:
      - *store-up
      - {series: 'muster_crl_expiry_timestamp_seconds{job="m", grant="edge", issuer="CN=a"}', values: 1500x20}
      - {series: 'muster_crl_warning_seconds{job="m", grant="edge", issuer="CN=a"}', values: 600x20}
      - {series: 'muster_crl_expiry_timestamp_seconds{job="m", grant="edge", issuer="CN=b"}', values: 1500x20}
      - {series: 'muster_crl_warning_seconds{job="m", grant="edge", issuer="CN=b"}', values: 60x20}
      - {series: 'muster_crl_fetch_up{job="m", grant="edge", index="0"}', values: 0x20}
      - {series: 'muster_crl_fetch_up{job="m", grant="edge", index="1"}', values: 0x9 1x10}
    promql_expr_test:
      - {expr: *firing, eval_time: 14m}
      - expr: *firing
        eval_time: 16m
        exp_samples:
          - labels: '{alertname="MusterCRLExpiring", severity="ticket", job="m", grant="edge", issuer="CN=a"}'
            value: 1
          - labels: '{alertname="MusterCRLFetchFailing", severity="ticket", job="m", grant="edge", index="0"}'
            value: 1

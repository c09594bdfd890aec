# Unit tests for promtool. Each case lists all the alerts that fire, so it also shows that no other does.
rule_files:
  - ../../../../../../docs/deploy/alerts.yml
  - ../../../../../../docs/deploy/master-alerts.yml
evaluation_interval: 1m

tests:
  - name: all is well, on a node under its master, a port without a cable, the master and its standby
    interval: 1m
    input_series:
      - {series: 'up{job="saproxy", instance="n1"}', values: 1x40}
      - {series: 'saproxy_port_active{job="saproxy", instance="n1", port="p"}', values: 1x40}
      - {series: 'saproxy_port_degraded{job="saproxy", instance="n1", port="p"}', values: 0x40}
      - {series: 'saproxy_sa_silent{job="saproxy", instance="n1", port="p"}', values: 0x40}
      - {series: 'saproxy_subscribed{job="saproxy", instance="n1", port="p"}', values: 0x40}
      - {series: 'saproxy_cache_entries{job="saproxy", instance="n1", port="p"}', values: 5x40}
      - {series: 'saproxy_replica_tables{job="saproxy", instance="n1", port="p"}', values: 1x40}
      - {series: 'saproxy_vouched{job="saproxy", instance="n1", port="p"}', values: 1x40}
      - {series: 'saproxy_port_active{job="saproxy", instance="n2", port="p"}', values: 0x40}
      - {series: 'saproxy_port_degraded{job="saproxy", instance="n2", port="p"}', values: 1x40}
      - {series: 'saproxy_vouched{job="saproxy", instance="n2", port="p"}', values: 0x40}
      - {series: 'saproxy_master_watching{job="saproxy-master", instance="sm1"}', values: 1x40}
      - {series: 'saproxy_master_standby{job="saproxy-master", instance="sm1"}', values: 0x40}
      - {series: 'saproxy_master_full_coverage{job="saproxy-master", instance="sm1"}', values: 1x40}
      - {series: 'saproxy_master_qos{job="saproxy-master", instance="sm1"}', values: 1x40}
      - {series: 'saproxy_master_classes{job="saproxy-master", instance="sm1"}', values: 3x40}
      - {series: 'saproxy_master_watching{job="saproxy-master", instance="sm2"}', values: 1x40}
      - {series: 'saproxy_master_standby{job="saproxy-master", instance="sm2"}', values: 1x40}
      - {series: 'saproxy_master_full_coverage{job="saproxy-master", instance="sm2"}', values: 0x40}
      - {series: 'saproxy_master_qos{job="saproxy-master", instance="sm2"}', values: 1x40}
      - {series: 'saproxy_master_classes{job="saproxy-master", instance="sm2"}', values: 0x40}
      - {series: 'saproxy_master_nodes_degraded{job="saproxy-master", instance="sm2"}', values: 1x40}
      - {series: 'saproxy_master_nodes_other_rules{job="saproxy-master", instance="sm2"}', values: 1x40}
      - {series: 'saproxy_master_changes_total{job="saproxy-master", instance="sm2", kind="everything"}', values: 0+1x40}
    promql_expr_test:
      - expr: &firing count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 40m
        exp_samples: []

  - name: a daemon and a master are down
    interval: 1m
    input_series:
      - {series: 'up{job="saproxy", instance="n1"}', values: 0x40}
      - {series: 'up{job="saproxy-master", instance="sm1"}', values: 0x40}
    promql_expr_test:
      - expr: *firing
        eval_time: 40m
        exp_samples:
          - {labels: '{alertname="SaproxyDown"}', value: 1}
          - {labels: '{alertname="SaproxyMasterDown"}', value: 1}

  - name: one node loses the SA
    interval: 1m
    input_series:
      - {series: 'saproxy_sa_silent{job="saproxy", instance="n1", port="p"}', values: 1x40}
      - {series: 'saproxy_port_active{job="saproxy", instance="n1", port="p"}', values: 1x40}
      - {series: 'saproxy_port_degraded{job="saproxy", instance="n1", port="p"}', values: 1x40}
      - {series: 'saproxy_queries_total{job="saproxy", instance="n1", port="p", outcome="unanswered"}', values: 0+60x40}
    promql_expr_test:
      - expr: *firing
        eval_time: 40m
        exp_samples:
          - {labels: '{alertname="SaproxySASilentOnNode"}', value: 1}
          - {labels: '{alertname="SaproxyQueriesLostOnNode"}', value: 1}

  - name: eleven nodes lose the SA
    interval: 1m
    input_series:
      - {series: 'saproxy_sa_silent{job="saproxy", instance="n1", port="p"}', values: 1x40}
      - {series: 'saproxy_sa_silent{job="saproxy", instance="n2", port="p"}', values: 1x40}
      - {series: 'saproxy_sa_silent{job="saproxy", instance="n3", port="p"}', values: 1x40}
      - {series: 'saproxy_sa_silent{job="saproxy", instance="n4", port="p"}', values: 1x40}
      - {series: 'saproxy_sa_silent{job="saproxy", instance="n5", port="p"}', values: 1x40}
      - {series: 'saproxy_sa_silent{job="saproxy", instance="n6", port="p"}', values: 1x40}
      - {series: 'saproxy_sa_silent{job="saproxy", instance="n7", port="p"}', values: 1x40}
      - {series: 'saproxy_sa_silent{job="saproxy", instance="n8", port="p"}', values: 1x40}
      - {series: 'saproxy_sa_silent{job="saproxy", instance="n9", port="p"}', values: 1x40}
      - {series: 'saproxy_sa_silent{job="saproxy", instance="n10", port="p"}', values: 1x40}
      - {series: 'saproxy_sa_silent{job="saproxy", instance="n11", port="p"}', values: 1x40}
      - {series: 'saproxy_queries_total{job="saproxy", instance="n1", port="p", outcome="unanswered"}', values: 0+60x40}
      - {series: 'saproxy_queries_total{job="saproxy", instance="n2", port="p", outcome="unanswered"}', values: 0+60x40}
      - {series: 'saproxy_queries_total{job="saproxy", instance="n3", port="p", outcome="unanswered"}', values: 0+60x40}
      - {series: 'saproxy_queries_total{job="saproxy", instance="n4", port="p", outcome="unanswered"}', values: 0+60x40}
      - {series: 'saproxy_queries_total{job="saproxy", instance="n5", port="p", outcome="unanswered"}', values: 0+60x40}
      - {series: 'saproxy_queries_total{job="saproxy", instance="n6", port="p", outcome="unanswered"}', values: 0+60x40}
      - {series: 'saproxy_queries_total{job="saproxy", instance="n7", port="p", outcome="unanswered"}', values: 0+60x40}
      - {series: 'saproxy_queries_total{job="saproxy", instance="n8", port="p", outcome="unanswered"}', values: 0+60x40}
      - {series: 'saproxy_queries_total{job="saproxy", instance="n9", port="p", outcome="unanswered"}', values: 0+60x40}
      - {series: 'saproxy_queries_total{job="saproxy", instance="n10", port="p", outcome="unanswered"}', values: 0+60x40}
      - {series: 'saproxy_queries_total{job="saproxy", instance="n11", port="p", outcome="unanswered"}', values: 0+60x40}
    promql_expr_test:
      - expr: *firing
        eval_time: 40m
        exp_samples:
          - {labels: '{alertname="SaproxySASilent"}', value: 1}
          - {labels: '{alertname="SaproxyQueriesLost"}', value: 1}

  - name: the SA is slow
    interval: 1m
    input_series:
      - {series: 'saproxy_sa_latency_seconds_bucket{job="saproxy", instance="n1", port="p", le="0.5"}', values: 0+90x40}
      - {series: 'saproxy_sa_latency_seconds_bucket{job="saproxy", instance="n1", port="p", le="1"}', values: 0+100x40}
      - {series: 'saproxy_sa_latency_seconds_bucket{job="saproxy", instance="n1", port="p", le="+Inf"}', values: 0+100x40}
    promql_expr_test:
      - expr: *firing
        eval_time: 40m
        exp_samples:
          - {labels: '{alertname="SaproxySASlow"}', value: 1}

  - name: a port goes down
    interval: 1m
    input_series:
      - {series: 'saproxy_port_active{job="saproxy", instance="n1", port="p"}', values: 1x10 0x30}
    promql_expr_test:
      - expr: *firing
        eval_time: 40m
        exp_samples:
          - {labels: '{alertname="SaproxyPortLost"}', value: 1}

  - name: a node caches without notices, and says so
    interval: 1m
    input_series:
      - {series: 'saproxy_port_active{job="saproxy", instance="n1", port="p"}', values: 1x40}
      - {series: 'saproxy_port_degraded{job="saproxy", instance="n1", port="p"}', values: 1x40}
      - {series: 'saproxy_sa_silent{job="saproxy", instance="n1", port="p"}', values: 0x40}
      - {series: 'saproxy_subscribed{job="saproxy", instance="n1", port="p"}', values: 0x40}
      - {series: 'saproxy_cache_entries{job="saproxy", instance="n1", port="p"}', values: 5x40}
      - {series: 'saproxy_replica_tables{job="saproxy", instance="n1", port="p"}', values: 0x40}
    promql_expr_test:
      - expr: *firing
        eval_time: 40m
        exp_samples:
          - {labels: '{alertname="SaproxyNotSubscribed"}', value: 1}
          - {labels: '{alertname="SaproxyDegraded"}', value: 1}

  - name: a node has the wrong key
    interval: 1m
    input_series:
      - {series: 'saproxy_port_active{job="saproxy", instance="n1", port="p"}', values: 1x40}
      - {series: 'saproxy_port_degraded{job="saproxy", instance="n1", port="p"}', values: 1x40}
      - {series: 'saproxy_sa_silent{job="saproxy", instance="n1", port="p"}', values: 0x40}
      - {series: 'saproxy_vouched{job="saproxy", instance="n1", port="p"}', values: 0x40}
      - {series: 'saproxy_vouchers_total{job="saproxy", instance="n1", port="p", result="forged"}', values: 0+4x40}
    promql_expr_test:
      - expr: *firing
        eval_time: 40m
        exp_samples:
          - {labels: '{alertname="SaproxyWorkingAlone"}', value: 1}
          - {labels: '{alertname="SaproxyVouchersForged"}', value: 1}

  - name: nothing reads the log
    interval: 1m
    input_series:
      - {series: 'saproxy_log_dropped_total{job="saproxy", instance="n1"}', values: 0x20 7x20}
    promql_expr_test:
      - expr: *firing
        eval_time: 40m
        exp_samples:
          - {labels: '{alertname="SaproxyLogDropped"}', value: 1}

  - name: the master does not hear the SA
    interval: 1m
    input_series:
      - {series: 'saproxy_master_watching{job="saproxy-master", instance="sm1"}', values: 0x40}
      - {series: 'saproxy_master_standby{job="saproxy-master", instance="sm1"}', values: 0x40}
      - {series: 'saproxy_master_full_coverage{job="saproxy-master", instance="sm1"}', values: 0x40}
    promql_expr_test:
      - expr: *firing
        eval_time: 40m
        exp_samples:
          - {labels: '{alertname="SaproxyMasterNotWatching"}', value: 1}

  - name: the SM has moved to a host without a master
    interval: 1m
    input_series:
      - {series: 'saproxy_master_watching{job="saproxy-master", instance="sm1"}', values: 1x40}
      - {series: 'saproxy_master_standby{job="saproxy-master", instance="sm1"}', values: 0x10 1x30}
      - {series: 'saproxy_master_full_coverage{job="saproxy-master", instance="sm1"}', values: 1x10 0x30}
    promql_expr_test:
      - expr: *firing
        eval_time: 40m
        exp_samples:
          - {labels: '{alertname="SaproxyOnlyStandbys"}', value: 1}

  - name: the master cannot read the policy
    interval: 1m
    input_series:
      - {series: 'saproxy_master_watching{job="saproxy-master", instance="sm1"}', values: 1x40}
      - {series: 'saproxy_master_standby{job="saproxy-master", instance="sm1"}', values: 0x40}
      - {series: 'saproxy_master_full_coverage{job="saproxy-master", instance="sm1"}', values: 0x40}
      - {series: 'saproxy_master_qos{job="saproxy-master", instance="sm1"}', values: 1x40}
      - {series: 'saproxy_master_classes{job="saproxy-master", instance="sm1"}', values: 0x40}
    promql_expr_test:
      - expr: *firing
        eval_time: 40m
        exp_samples:
          - {labels: '{alertname="SaproxyMasterPartialCoverage"}', value: 1}
          - {labels: '{alertname="SaproxyMasterNoClasses"}', value: 1}

  - name: the master flushes every minute, and is flooded
    interval: 1m
    input_series:
      - {series: 'saproxy_master_standby{job="saproxy-master", instance="sm1"}', values: 0x40}
      - {series: 'saproxy_master_changes_total{job="saproxy-master", instance="sm1", kind="everything"}', values: 0+1x40}
      - {series: 'saproxy_master_requests_total{job="saproxy-master", instance="sm1", outcome="limited"}', values: 0+600x40}
      - {series: 'saproxy_master_contrary_total{job="saproxy-master", instance="sm1"}', values: 0x30 1x9}
      - {series: 'saproxy_master_sharing_ended{job="saproxy-master", instance="sm1"}', values: 0x30 1x9}
    promql_expr_test:
      - expr: *firing
        eval_time: 40m
        exp_samples:
          - {labels: '{alertname="SaproxyMasterKeepsFlushing"}', value: 1}
          - {labels: '{alertname="SaproxyMasterDropsRequests"}', value: 1}
          - {labels: '{alertname="SaproxyMasterContraryEvidence"}', value: 1}
          - {labels: '{alertname="SaproxyMasterEndedSharing"}', value: 1}

  - name: nodes are in trouble
    interval: 1m
    input_series:
      - {series: 'saproxy_master_standby{job="saproxy-master", instance="sm1"}', values: 0x40}
      - {series: 'saproxy_master_nodes_degraded{job="saproxy-master", instance="sm1"}', values: 2x40}
      - {series: 'saproxy_master_nodes_other_rules{job="saproxy-master", instance="sm1"}', values: 1x40}
    promql_expr_test:
      - expr: *firing
        eval_time: 40m
        exp_samples:
          - {labels: '{alertname="SaproxyNodesDegraded"}', value: 1}
          - {labels: '{alertname="SaproxyNodesLackRules"}', value: 1}

  - name: a rule denies one query, and the cache of a node in shadow mode would have been wrong once
    interval: 1m
    input_series:
      - {series: 'saproxy_denied_total{job="saproxy", instance="n1", port="p"}', values: 0x37 1x2}
      - {series: 'saproxy_master_denied_total{job="saproxy-master", instance="sm1"}', values: 0x37 1x2}
      - {series: 'saproxy_shadow_would_differ_total{job="saproxy", instance="n2", port="p"}', values: 0x37 1x2}
    promql_expr_test:
      - expr: *firing
        eval_time: 37m
      - expr: *firing
        eval_time: 40m
        exp_samples:
          - {labels: '{alertname="SaproxyDeniesQueries"}', value: 1}
          - {labels: '{alertname="SaproxyNodesDenyQueries"}', value: 1}
          - {labels: '{alertname="SaproxyWouldDiffer"}', value: 1}

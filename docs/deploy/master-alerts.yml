# Prometheus alert rules for saproxy's masters. They take the scrape job to be named
# "saproxy-master", and a label "fabric" to tell fabrics apart where there are several.
# A healthy standby raises none.
groups:
  - name: saproxy-master
    rules:
      - alert: SaproxyMasterDown
        expr: up{job="saproxy-master"} == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "The master on {{ $labels.instance }} does not answer"
          description: "Its nodes work alone, and subscribe at the SA. See 'systemctl status saproxy-master' there."

      - alert: SaproxyMasterNotWatching
        expr: saproxy_master_watching == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "The master on {{ $labels.instance }} gives no vouchers"
          description: "It does not hear the SA. 'saproxy fleet status' there says why."

      - alert: SaproxyOnlyStandbys
        expr: min by (job, fabric) (saproxy_master_standby) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "No master runs beside the active SM"
          description: "Nodes work alone. 'saproxy fleet status' on a standby names the host that needs one."

      - alert: SaproxyMasterPartialCoverage
        expr: saproxy_master_full_coverage == 0 and saproxy_master_watching == 1 unless saproxy_master_standby == 1
        for: 30m
        labels: {severity: info}
        annotations:
          summary: "The master on {{ $labels.instance }} does not see every kind of change"
          description: "Nodes keep cache.ttl. 'saproxy fleet status' there says what is missing, and the fix."

      - alert: SaproxyMasterContraryEvidence
        expr: increase(saproxy_master_contrary_total[1h]) > 0 unless saproxy_master_standby == 1
        labels: {severity: warning}
        annotations:
          summary: "A path changed, and the master on {{ $labels.instance }} does not know why"
          description: "The SM may read other files than the master. 'saproxy fleet log' there has the path."

      - alert: SaproxyMasterEndedSharing
        expr: saproxy_master_sharing_ended == 1
        labels: {severity: warning}
        annotations:
          summary: "The audit on {{ $labels.instance }} found a mismatch, so tables are no longer shared"
          description: "Nodes get their tables from the SA. 'saproxy fleet status' there has the two paths."

      - alert: SaproxyMasterNoClasses
        expr: saproxy_master_qos == 1 and saproxy_master_classes == 0 unless saproxy_master_standby == 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "QoS is on, and nodes have no classes"
          description: "Each port number of rdma_cm goes to the SA. 'saproxy fleet status' says why."

      - alert: SaproxyMasterKeepsFlushing
        expr: increase(saproxy_master_changes_total{kind="everything"}[1h]) > 10 unless ignoring (kind) saproxy_master_standby == 1
        labels: {severity: warning}
        annotations:
          summary: "The master on {{ $labels.instance }} emptied all caches {{ $value }} times in an hour"
          description: "'saproxy fleet log' there gives the reasons."

      - alert: SaproxyMasterDropsRequests
        expr: sum by (instance) (rate(saproxy_master_requests_total{outcome=~"limited|overload"}[5m])) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The master on {{ $labels.instance }} drops {{ $value }} requests a second"
          description: "A port floods it (limited), or it needs more cores (overload)."

      - alert: SaproxyNodesDegraded
        expr: saproxy_master_nodes_degraded > 0 unless saproxy_master_standby == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} ports report a problem"
          description: "'saproxy fleet status' on {{ $labels.instance }} lists them."

      - alert: SaproxyNodesLackRules
        expr: saproxy_master_nodes_other_rules > 0 unless saproxy_master_standby == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} ports do not have the master's rules"
          description: "'saproxy fleet status' on {{ $labels.instance }} lists them."

      - alert: SaproxyNodesDenyQueries
        expr: increase(saproxy_master_denied_total[5m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "Rules deny queries on the nodes of {{ $labels.instance }}"
          description: "Those clients cannot connect. 'saproxy fleet status' there names the hosts."

# Prometheus alert rules for saproxy. They take the scrape job to be named "saproxy".
# A fault of the SA shows on every node at once, so those alerts name up to 10 nodes,
# and beyond that give way to one alert that counts them.
groups:
  - name: saproxy
    rules:
      - alert: SaproxyDown
        expr: up{job="saproxy"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "saproxy on {{ $labels.instance }} does not answer"
          description: "Its clients ask the SA directly. See 'systemctl status saproxy' there."

      - alert: SaproxySASilent
        expr: count by (job) (saproxy_sa_silent == 1) > 10
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} ports get no answer from the SA"
          description: "Held paths are served until [cache] serve_stale runs out, and all other lookups fail. Check the SM."

      - alert: SaproxySASilentOnNode
        expr: saproxy_sa_silent == 1 and on (job) count by (job) (saproxy_sa_silent == 1) <= 10
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Port {{ $labels.port }} of {{ $labels.instance }} gets no answer from the SA"
          description: "Run 'saproxy doctor' there, and check the SM."

      - alert: SaproxySASlow
        expr: histogram_quantile(0.99, sum by (job, le) (rate(saproxy_sa_latency_seconds_bucket[5m]))) > 0.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "One SA query in 100 takes over {{ $value | humanizeDuration }}"
          description: "IPoIB gives up after 1 s. Look for nodes without saproxy, and for a prolog that fetches tables for every job."

      - record: instance:lost_sa_queries:rate5m
        expr: sum by (job, instance) (rate(saproxy_queries_total{outcome=~"unanswered|shed"}[5m])) > 0

      - alert: SaproxyQueriesLost
        expr: count by (job) (instance:lost_sa_queries:rate5m) > 10
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Clients on {{ $value }} nodes lose queries"
          description: "The SA did not answer them, or the queue to it was full."

      - alert: SaproxyQueriesLostOnNode
        expr: instance:lost_sa_queries:rate5m and on (job) count by (job) (instance:lost_sa_queries:rate5m) <= 10
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Clients on {{ $labels.instance }} lose {{ $value | humanize }} queries a second"
          description: "'saproxy status' there shows the last lookups that failed."

      - alert: SaproxyPortLost
        expr: saproxy_port_active == 0 and max_over_time(saproxy_port_active[1d]) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Port {{ $labels.port }} of {{ $labels.instance }} is no longer active"
          description: "It was active within the last day. Run 'saproxy doctor' there."

      - alert: SaproxyNotSubscribed
        expr: saproxy_subscribed == 0 and saproxy_cache_entries + saproxy_replica_tables > 0 unless saproxy_vouched
        for: 15m
        labels: {severity: info}
        annotations:
          summary: "Port {{ $labels.port }} of {{ $labels.instance }} caches without notices"
          description: "Answers may be as old as [cache] unsubscribed_ttl, and cost the SA more."

      - alert: SaproxyDegraded
        expr: saproxy_daemon_degraded > 0 or (saproxy_port_degraded > 0 and saproxy_port_active == 1 and saproxy_sa_silent == 0 unless saproxy_vouched == 0)
        for: 30m
        labels: {severity: info}
        annotations:
          summary: "saproxy on {{ $labels.instance }} is degraded"
          description: "'saproxy status' there says how."

      - alert: SaproxyWorkingAlone
        expr: count by (job) (saproxy_vouched == 0 and saproxy_port_active == 1) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} ports get no voucher from their master"
          description: "'saproxy status' there says why. Leave a port whose fabric has no master out of [master] ports."

      - alert: SaproxyVouchersForged
        expr: increase(saproxy_vouchers_total{result="forged"}[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} gets vouchers that its public key does not fit"
          description: "The node works alone meanwhile. Compare [master] public_key there with the master's key."

      - alert: SaproxyLogDropped
        expr: increase(saproxy_log_dropped_total[1h]) > 0
        labels: {severity: info}
        annotations:
          summary: "saproxy on {{ $labels.instance }} drops lines of its log"
          description: "Nothing reads its standard error. See 'systemctl status systemd-journald' there."

      # If a rule is there to deny, leave its ports out.
      - alert: SaproxyDeniesQueries
        expr: increase(saproxy_denied_total[5m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "Rules deny queries on port {{ $labels.port }} of {{ $labels.instance }}"
          description: "Those clients cannot connect. 'saproxy status' there counts each rule's queries."

      - alert: SaproxyWouldDiffer
        expr: increase(saproxy_shadow_would_differ_total[1h]) > 0
        labels: {severity: info}
        annotations:
          summary: "In shadow mode, the cache of {{ $labels.instance }} would have differed from the SA"
          description: "No client was harmed. 'saproxy verify' there lists the last differences."

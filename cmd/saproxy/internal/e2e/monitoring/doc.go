// Package monitoring has Prometheus's own promtool judge the alert rules and the dashboard of docs/deploy.
package monitoring

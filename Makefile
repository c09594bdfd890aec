GO       ?= go
FUZZTIME ?= 30s

.PHONY: build test lint test-kernel guest-1 guest-2 test-new-kernel new-guest-1 new-guest-2 fuzz dist dist-check compat clean

build:
	CGO_ENABLED=0 $(GO) build -trimpath -ldflags "-X main.version=$${VERSION:-$$(docs/deploy/package/version)}" -o bin/saproxy ./cmd/saproxy

test:
	$(GO) test ./...

lint:
	@unformatted=$$(gofmt -l .); test -z "$$unformatted" || { echo "run gofmt -w on:" $$unformatted; exit 1; }
	$(GO) vet -tags rig,systemd,manpages,compat ./...
	$(GO) tool staticcheck -tags rig,systemd,compat ./...

# Holds the master to OpenSM in the lab. These tests mostly wait, so several run at once.
.PHONY: test-watcher
EVENTS ?= 20
test-watcher:
	$(GO) test -count 1 -timeout 0 -parallel 6 ./cmd/saproxy/internal/e2e/lab -run TestWatcher -events $(EVENTS) -seed $(or $(filter-out 0,$(SEED)),1)

# Boots a real kernel under QEMU. testdata/rig/install gets what that needs.
# A guest has one CPU, so two guests take half of the tests each.
test-kernel:
	@$(MAKE) --no-print-directory --jobs 2 --output-sync guest-1 guest-2

guest-1 guest-2: guest-%:
	RIG_SHARD=$*/2 testdata/rig/run

# What a newer kernel could break, on Debian's newest. The outages compare times, so their guest counts instructions.
test-new-kernel:
	@$(MAKE) --no-print-directory --jobs 2 --output-sync new-guest-1 new-guest-2

NEW_RIG = RIG_KERNEL=backports RIG_ICOUNT=1 testdata/rig/run -outage 20s
new-guest-1:
	$(NEW_RIG) -test.run 'Outages/(moves|restarts)'

new-guest-2:
	$(NEW_RIG) -test.run 'Outages/thaws|SlowSA|Twins|HostCapture|UMAD'

# Installs the .deb in a Debian with systemd: one guest for the units, and one for real applications.
.PHONY: test-systemd TestRollout TestApplications
test-systemd: dist
	@$(MAKE) --no-print-directory --jobs 2 --output-sync TestRollout TestApplications

TestRollout TestApplications:
	testdata/rig/systemd/run $@ -test.v

# go test fuzzes one target at a time.
fuzz:
	@set -e; for file in $$(grep -rl --include='*_test.go' '^func Fuzz' .); do \
		for target in $$(sed -n 's/^func \(Fuzz[A-Za-z0-9_]*\)(.*/\1/p' $$file); do \
			echo "$$(dirname $$file): $$target"; \
			$(GO) test -run '^$$' -fuzz "^$$target\$$" -fuzztime $(FUZZTIME) -fuzzminimizetime 100x $$(dirname $$file); \
		done; \
	done

dist:
	GO=$(GO) docs/deploy/package/build

dist-check: dist
	GO=$(GO) docs/deploy/check

# Checks that all that the last release offered still works.
compat:
	GOBIN=$(CURDIR)/bin $(GO) install golang.org/x/exp/cmd/apidiff@v0.0.0-20261211212107-2c960c75c82f
	PATH="$(CURDIR)/bin:$$PATH" $(GO) test -v -count 1 -tags compat ./cmd/saproxy/internal/e2e/compat

clean:
	rm -rf bin dist

# Runs ibsim, OpenSM and saproxy until Ctrl-C.
.PHONY: lab
lab:
	@$(GO) build -o bin/lab ./cmd/saproxy/internal/e2e/lab/run
	@bin/lab

# The rows of docs/performance.md. ROWS is a pattern that picks some, as in ROWS=Hits.
.PHONY: bench
ROWS ?= .
BENCH = $(GO) test -v -count 1 -timeout 0 -run '^$$' -bench '$(ROWS)'
bench:
	$(BENCH) -benchtime 1x ./cmd/saproxy/internal/bench -scale -run '^TestScale.*($(ROWS))'
	$(BENCH) -benchtime 1x -p 1 ./cmd/saproxy/internal/e2e/lab ./cmd/saproxy/internal/master/share ./proxy/internal/replica
	$(BENCH) -benchmem ./proxy

.PHONY: soak
SOAK ?= 10m
SEED ?= 0
soak:
	$(GO) test -race -v -count 1 -timeout 0 ./cmd/saproxy/internal/e2e/soak -soak $(SOAK) -seed $(SEED)

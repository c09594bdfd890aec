GO       ?= go
FUZZTIME ?= 30s

.PHONY: build test lint test-kernel fuzz dist dist-check clean

build:
	CGO_ENABLED=0 $(GO) build -trimpath -o bin/saproxy ./cmd/saproxy

test:
	$(GO) test ./...

lint:
	@unformatted=$$(gofmt -l .); test -z "$$unformatted" || { echo "run gofmt -w on:" $$unformatted; exit 1; }
	$(GO) vet -tags rig,manpages ./...
	$(GO) tool staticcheck -tags rig ./...

# Boots a real kernel under QEMU. testdata/rig/install gets what that needs.
test-kernel:
	testdata/rig/run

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

clean:
	rm -rf bin dist

# Runs ibsim, OpenSM and saproxy until Ctrl-C.
.PHONY: lab
lab:
	@$(GO) run ./cmd/saproxy/internal/lab/run

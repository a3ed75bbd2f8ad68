export LAB_TOOLS ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/muster/tools
export PATH := $(LAB_TOOLS)/bin:$(PATH)

# The race detector needs cgo, and so a C compiler.
RACE ?= $(if $(filter 1,$(shell go env CGO_ENABLED)),-race)
UNIT = $(shell go list ./... | grep -v -e /test/e2e -e /test/booted -e /bench)

# test/gotest runs `go test`, and then names the tests that had to be skipped.
GOTEST = go run ./test/gotest
# How many end-to-end tests run at once. They mostly wait, so this is more than the number of cores.
PARALLEL ?= 6

.PHONY: build demo test test-full unit e2e lint bench bench-short benchmarks bench-punching tools
.PHONY: dist schema screenshot soak fuzz booted guest e2e-oldest

build:
	CGO_ENABLED=0 go build -o bin/muster ./cmd/muster

ARCHES ?= amd64 arm64

# The version is the one that Go takes from git: the tag, or else the commit.
dist:
	rm -rf dist
	for arch in $(ARCHES); do \
		CGO_ENABLED=0 GOOS=linux GOARCH=$$arch go build -buildvcs=auto -trimpath -ldflags '-s -w' -o dist/muster-linux-$$arch ./cmd/muster || exit; \
	done
	go run ./tools/dist dist $(ARCHES:%=dist/muster-linux-%)

schema:
	go run ./tools/schema api deploy/grant.schema.json

screenshot: tools
	cd test/e2e && go test -count=1 -run ManualsScreenshot -screenshot $(CURDIR)/docs/how-to/console.png

demo: tools build
	@go run ./test/demo

# -short leaves out the tests that call lab.FullOnly.
test:
	$(MAKE) unit TESTFLAGS=-short
	$(MAKE) e2e TESTFLAGS=-short

test-full:
	$(MAKE) unit
	$(MAKE) e2e
	$(MAKE) e2e-oldest
	$(MAKE) booted
	$(MAKE) bench-short

# `make lint` runs go vet. Many packages mostly wait, and the race detector pauses for a second when each one exits,
# so four run at once.
unit: tools
	$(GOTEST) -vet=off -p 4 $(RACE) $(TESTFLAGS) $(UNIT)

# Some tests build these programs. Compiling them first keeps an empty cache from using up a test's time limit.
# -count=1 is needed because the tests run the built binary, which go test's cache does not track.
e2e: tools
	go build ./test/demo ./tools/dist ./client/hubconfig/example
	$(GOTEST) -vet=off -count=1 -parallel $(PARALLEL) -timeout 50m $(TESTFLAGS) ./test/e2e

e2e-oldest: tools
	scripts/e2e-oldest.sh -parallel $(PARALLEL) $(TESTFLAGS)

booted: guest
	go build -o /dev/null ./tools/dist
	$(GOTEST) -vet=off -count=1 -timeout 90m $(TESTFLAGS) ./test/booted

lint: tools
	go build ./...
	go vet ./...
	golangci-lint run
	go mod tidy -diff
	cd test/lab/zitadel && go vet ./... && golangci-lint run && go mod tidy -diff

bench: tools
	cd bench && go test -run '^$$' -bench All -benchtime 1x -timeout 40m

bench-short: tools
	$(GOTEST) -count=1 -timeout 10m ./bench

benchmarks: tools
	cd test/e2e && go test -run '^$$' -bench . -skip HolePunching -benchtime 50x -timeout 30m
	cd bench && go test -run '^$$' -bench Flood -benchtime 1x -timeout 10m

bench-punching: tools
	cd test/e2e && go test -run '^$$' -bench HolePunching -benchtime 20x -timeout 40m

KILLS ?= 1000
SEED ?= 1
FUZZTIME ?= 1m

soak: tools
	cd test/e2e && go test -count=1 -run TestKillsAtRandomInstants -v -timeout 30m -kills $(KILLS) -seed $(SEED)
	cd test/e2e && go test -count=1 -run TestEveryWriteCanFail -v -timeout 30m -all-faults

fuzz: tools
	@scripts/fuzz.sh $(FUZZTIME)

tools:
	@scripts/tools.sh

guest: tools
	@scripts/guest.sh

export LAB_TOOLS ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/muster/tools
export PATH := $(LAB_TOOLS)/bin:$(PATH)

# The race detector needs cgo, and so a C compiler.
RACE ?= $(if $(filter 1,$(shell go env CGO_ENABLED)),-race)
UNIT = $(shell go list ./... | grep -v -e /test/e2e -e /bench)

.PHONY: build demo test unit e2e lint bench bench-short benchmarks tools
.PHONY: dist schema soak fuzz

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

demo: tools build
	@go run ./test/demo

test: unit e2e bench-short

unit: tools
	go test $(RACE) $(UNIT)

# These run the built binary, which go test's cache knows nothing of. From
# inside the directory, go test shows what is skipped.
e2e: tools
	cd test/e2e && go test -count=1 -timeout 50m

lint: tools
	go build ./...
	go vet ./...
	golangci-lint run
	go mod tidy -diff

bench: tools
	cd bench && go test -run '^$$' -bench All -benchtime 1x -timeout 40m

bench-short: tools
	cd bench && go test -count=1 -timeout 10m

benchmarks: tools
	cd test/e2e && go test -run '^$$' -bench . -benchtime 50x -timeout 10m
	cd bench && go test -run '^$$' -bench Flood -benchtime 1x -timeout 10m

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

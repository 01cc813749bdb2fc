VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo dev)
GOLANGCI_LINT := bin/golangci-lint-v2.12.2
# The race detector needs a C compiler. Without one the tests run, but say that it is off.
RACE ?= $(if $(filter 1,$(shell go env CGO_ENABLED)),-race)

.PHONY: build demo test lint bench clean

build:
	CGO_ENABLED=0 go build -ldflags '-X main.version=$(VERSION)' -o bin/ ./cmd/connect ./tests/standin/cmd/standin

demo: build
	@tests/demo.sh

# TAGS=freetds adds the tests that need FreeTDS's tsql.
test:
	@$(if $(RACE),true,echo "No C compiler: testing without the race detector.")
	go test $(RACE) -tags '$(TAGS)' ./...

lint: $(GOLANGCI_LINT)
	$(GOLANGCI_LINT) run
	go vet -tags freetds ./...

bench: build
	CGO_ENABLED=0 go build -o bin/ ./tests/bench ./tests/bench/baseline
	bin/bench $(BENCH_FLAGS)

clean:
	rm -rf bin

$(GOLANGCI_LINT):
	GOBIN=$(CURDIR)/bin go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(lastword $(subst -, ,$@))
	mv bin/golangci-lint $@

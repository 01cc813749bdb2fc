VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo dev)
BUILD := go build -ldflags '-s -w -X main.version=$(VERSION)'
PLATFORMS ?= linux/amd64 linux/arm64 darwin/amd64 darwin/arm64 windows/amd64
GOLANGCI_LINT := bin/golangci-lint-v2.12.2
BENTO_VERSION ?= v1.20.0
# Packages of Bento's public/components, such as sql or snowflake, or all.
BENTO_COMPONENTS ?= io pure
FUZZTIME ?= 20s
# RACE=-race turns on the race detector, which needs a C compiler.
RACE ?=

# No test may look for cloud credentials at a metadata address.
export AWS_EC2_METADATA_DISABLED := true
# The binary is static. With the same setting everywhere, all targets share what Go has compiled.
export CGO_ENABLED := 0

.PHONY: build demo test soak fuzz test-sqlserver lint bench bench-debezium test-debezium docs dist bento clean

build:
	$(BUILD) -o bin/ ./cmd/connect ./tests/standin/cmd/standin

demo: build
	@tests/demo.sh

# TAGS=freetds adds the tests that need FreeTDS's tsql. Go's test cache cannot see a change to the binary that tests run.
test:
	@tests/servers/install.sh
	$(if $(RACE),CGO_ENABLED=1) go test $(RACE) -count 1 -parallel 8 -timeout 45m -tags '$(TAGS)' ./...

soak:
	go test -count 1 -timeout 0 -v ./tests/campaign -schedules 10000 -at-once 40 $(SOAK_FLAGS)

# Go fuzzes one target at a time.
fuzz:
	@set -e; for package in $$(go list ./plugin/...); do \
		for target in $$(go test -list '^Fuzz' $$package | grep '^Fuzz'); do \
			go test $$package -run '^$$' -fuzz "^$$target$$" -fuzztime $(FUZZTIME) -fuzzminimizetime 2s; \
		done; \
	done

# Starts Microsoft's container in the version MSSQL_VERSION, unless MSSQL_TEST_DSN names a server.
test-sqlserver:
	@tests/servers/install.sh
	tests/external.sh $(if $(MSSQL_TEST_DSN),dsn,container) $(TEST_FLAGS)

lint: $(GOLANGCI_LINT)
	$(GOLANGCI_LINT) run
	$(GOLANGCI_LINT) run --build-tags interop,debezium
	go vet -tags freetds,debezium ./...

bench: build
	@tests/servers/install.sh
	$(BUILD) -o bin/ ./tests/bench ./tests/bench/baseline
	bin/bench $(BENCH_FLAGS)

# These two need Maven, and Java 17 or later in JAVA_HOME or on the PATH. A newer Java makes Debezium faster.
bench-debezium: build bin/debezium
	$(BUILD) -o bin/ ./tests/bench ./tests/bench/floor
	bin/bench -debezium $(BENCH_FLAGS)

test-debezium: bin/debezium
	go test -count 1 -tags debezium ./tests/bench/debezium

docs:
	go test ./cmd/connect -run TestReferenceIsCurrent -update
	go test ./tests/e2e -run TestRecordedStatementsAreThoseSent -update

dist:
	@set -e; for platform in $(PLATFORMS); do \
		name=connect-$(VERSION)-$${platform%/*}-$${platform#*/}; \
		rm -rf dist/$$name; \
		go run ./cmd/manual dist/$$name; \
		GOOS=$${platform%/*} GOARCH=$${platform#*/} $(BUILD) -trimpath -o dist/$$name/ ./cmd/connect; \
		tar -C dist -czf dist/$$name.tar.gz $$name; \
		rm -rf dist/$$name; \
		echo dist/$$name.tar.gz; \
	done

# Writes the module dist/bento, and builds bin/bento from it.
bento:
	rm -rf dist/bento
	go run ./cmd/bento dist/bento $(BENTO_VERSION) $(BENTO_COMPONENTS)
	cd dist/bento && go mod tidy && go build -o '$(CURDIR)/bin/' ./cmd/bento

clean:
	rm -rf bin dist

bin/debezium: tests/bench/debezium/pom.xml
	rm -rf $@ $@.part
	mvn --batch-mode --quiet --file $< dependency:copy-dependencies -DoutputDirectory='$(CURDIR)/$@.part'
	mv $@.part $@

$(GOLANGCI_LINT):
	GOBIN=$(CURDIR)/bin go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(lastword $(subst -, ,$@))
	mv bin/golangci-lint $@

# What the tests download or build goes into the cache. See docs/testing.md.
CACHE := $(abspath $(or $(CQL_THROTTLE_CACHE),.cache))
SUITE := integration/drivers
CLIENTS := $(SUITE)/clients
VENV := $(CACHE)/venv/bin
TARGET_DIR := $(or $(CARGO_TARGET_DIR),target)
SCYLLA := --manifest-path $(CLIENTS)/scylla/Cargo.toml
SCYLLA_BUILD := $(SCYLLA) --locked --examples --target-dir $(CACHE)/scylla

export CQL_THROTTLE_CACHE := $(CACHE)
export NODE_PATH := $(CACHE)/node/node_modules
export PATH := $(CACHE)/conda-python/bin:$(CACHE)/conda-nodejs/bin:$(CACHE)/conda-go-nocgo/bin:$(PATH)

# Our own code optimised, with its overflow checks: the proxy, and the test kit for the simulator's node. The
# dependencies need no second build. Its binary goes elsewhere, since other tests may be running the plain one.
optimised = $(addprefix --config profile.dev.package.$(1).,opt-level=2 debug=false incremental=false)
CHECKED := --locked $(call optimised,cql-throttle) $(call optimised,testkit) \
	--config 'build.build-dir="$(abspath $(TARGET_DIR))"' --target-dir $(TARGET_DIR)/checked
QUICK_SIM := cargo test $(CHECKED) --bench sim -- --quick --servers 16 --seeds 1
OLDER_VERSIONS := 3.11 4.0 4.1
SEEDS := 0..100000
PARSERS := envelopes segments decompression bodies rows cql spool
FUZZ_SECONDS := 600
HOST = $(shell rustc --print host-tuple)

# $(call conda,NAME,VERSION) installs a tool that PATH lacks, or has in too old a version.
conda = integration/cluster/conda-install.sh $(CACHE)/conda-$(1) $(1)=$(2) "put it on PATH"

.PHONY: test test-rust test-sim test-drivers test-long lint demo bench-fleet bench-limits bench-neighbours bench-speed
.PHONY: drop-in bench-node-time bench-speed-shotover sim seeds fuzz exhaustion soak clients lint-proxy lint-clients
.PHONY: dist test-shipped test-versions check test-unit test-proxy test-sim-one lint-no-fleet downloads binary
.DELETE_ON_ERROR:
.PRECIOUS: $(CACHE)/%/lib
.NOTPARALLEL:

# The quick checks, which start no server.
check: lint-proxy test-unit test-sim-one

test: test-rust test-sim test-drivers

test-rust: test-unit test-proxy

test-unit:
	cargo test --locked --workspace --lib

# Many of these wait for much of their time, so more run at once than there are cores.
test-proxy:
	cargo test --locked --test '*' -- --test-threads $$(($$(nproc) + 2))

test-sim: test-sim-one
	$(QUICK_SIM) --proxies 100

test-sim-one:
	$(QUICK_SIM) --proxies 1

binary:
	cargo build --locked

test-drivers: clients binary
	$(VENV)/pytest $(SUITE) $(PYTEST_ARGS)

test-versions: clients binary
	for version in $(OLDER_VERSIONS); do CASSANDRA_VERSION=$$version $(VENV)/pytest $(SUITE) $(PYTEST_ARGS) || exit; done

test-long: clients $(CACHE)/dsbulk/lib binary
	$(VENV)/pytest $(SUITE) -m long -rP --show-capture=stdout $(PYTEST_ARGS)

# Naming the target keeps the flag from build scripts and macros, which cannot be static.
dist:
	RUSTFLAGS="-C target-feature=+crt-static" cargo build --release --locked --target $(HOST)
	rm -rf $(TARGET_DIR)/dist
	packaging/dist.sh $(TARGET_DIR)/$(HOST)/release/cql-throttle $(TARGET_DIR)/dist

# Needs root, buildah and mmdebstrap.
test-shipped: dist $(CACHE)/venv/.installed
	CQL_THROTTLE_DIST=$(abspath $(TARGET_DIR)/dist) $(VENV)/pytest $(SUITE)/shipped/check_*.py $(PYTEST_ARGS)

# Needs Linux with nftables, and root or user namespaces. Cassandra is fetched first, since they reach no registry.
drop-in: clients binary
	integration/cluster/cassandra.sh fetch
	integration/cluster/namespaces.sh $(VENV)/pytest $(SUITE)/drop_in.py -s $(PYTEST_ARGS)

demo:
	cargo bench --locked --bench demo

bench-fleet:
	cargo bench --locked --bench fleet

bench-limits:
	cargo bench --locked --bench limits

bench-neighbours:
	cargo bench --locked --bench neighbours -- --plot docs/neighbours.svg --curve docs/curve.svg

bench-node-time:
	cargo bench --locked --bench node-time

bench-speed:
	cargo bench --locked --bench speed

bench-speed-shotover:
	cargo build --release --locked --examples --manifest-path benches/shotover/Cargo.toml --target-dir $(CACHE)/shotover
	SHOTOVER=$(CACHE)/shotover/release/examples/shotover-peer SPEED_PLOT=docs/speed.svg \
		cargo bench --locked --bench speed

sim:
	cargo bench --locked --bench sim

seeds:
	CQL_THROTTLE_SEEDS=$(SEEDS) cargo test $(CHECKED) --lib every_request_gets_exactly_one_answer -- --nocapture

exhaustion soak:
	cargo bench --locked --bench endurance -- $@

# Needs cargo-fuzz and a nightly toolchain. The parsers have no unsafe code, so a sanitizer would only slow them.
fuzz:
	CQL_THROTTLE_CORPUS=$(CACHE)/corpus cargo test --locked --test parsers -- --ignored
	for parser in $(PARSERS); do \
		CQL_THROTTLE_FUZZ=$$parser cargo +nightly fuzz run --fuzz-dir .fuzz --sanitizer none --codegen-units 16 \
			--target-dir $(CACHE)/fuzz parsers $(CACHE)/corpus/$$parser -- \
			-max_total_time=$(FUZZ_SECONDS) -timeout=10 -malloc_limit_mb=64 || exit; \
	done

lint: lint-proxy lint-no-fleet lint-clients

lint-proxy:
	cargo fmt --check --all
	rustfmt --check --edition 2024 .fuzz/main.rs benches/shotover/main.rs
	cargo clippy --locked --workspace --all-targets -- -D warnings

lint-no-fleet:
	cargo clippy --locked --no-default-features -- -D warnings

# The Java client is compiled with every warning as an error, which is its lint. Clippy runs within a build of the
# scylla client, since `cargo clippy` would compile its dependencies a second time.
lint-clients: $(CACHE)/venv/.installed $(CACHE)/node/.installed $(CACHE)/java/Client.class $(CACHE)/gocql-client
	cargo fmt --check $(SCYLLA)
	RUSTC_WORKSPACE_WRAPPER=clippy-driver CLIPPY_ARGS=-Dwarnings cargo build $(SCYLLA_BUILD)
	cd $(SUITE) && $(VENV)/ruff check --no-cache && $(VENV)/ruff format --no-cache --check
	cd $(SUITE) && $(VENV)/mypy --cache-dir $(CACHE)/mypy
	$(VENV)/shellcheck .ci/run integration/cluster/*.sh packaging/*.sh packaging/debian/p*
	"$$(integration/cluster/tool.sh actionlint)" -shellcheck $(VENV)/shellcheck
	cd $(CLIENTS)/gocql && CGO_ENABLED=0 go vet && ! gofmt -l . | grep .
	cd $(CLIENTS)/node && $(NODE_PATH)/.bin/eslint --max-warnings 0

clients: $(CACHE)/venv/.installed $(CACHE)/node/.installed $(CACHE)/java/Client.class $(CACHE)/gocql-client
	cargo build $(SCYLLA_BUILD)

# What the tests would otherwise fetch when they first need it.
downloads:
	for name in valkey-server etcd grpcurl helm prometheus docker-compose; do integration/cluster/tool.sh $$name || exit; done
	integration/cluster/cassandra.sh fetch 5.0
	integration/cluster/cassandra.sh fetch 4.1

$(CACHE)/venv/.installed: $(SUITE)/requirements.txt
	@python3 -c 'import ensurepip, sys; assert sys.version_info >= (3, 11)' 2>/dev/null || $(call conda,python,3.11)
	python3 -m venv $(@D)
	$(VENV)/pip install --quiet --disable-pip-version-check --requirement $<
	touch $@

$(CACHE)/node/.installed: $(CLIENTS)/node/package.json $(CLIENTS)/node/package-lock.json
	@node -e 'assert(parseInt(process.versions.node) >= 20)' 2>/dev/null || $(call conda,nodejs,22)
	mkdir -p $(@D) && cp $^ $(@D)
	cd $(@D) && npm ci --ignore-scripts
	touch $@

$(CACHE)/%/lib: $(CLIENTS)/%/pom.xml
	rm -rf $@ $@.partial
	mvn --batch-mode --quiet --file $< org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies \
		-DoutputDirectory=$@.partial
	mv $@.partial $@

$(CACHE)/java/Client.class: $(CLIENTS)/java/Client.java $(CACHE)/java/lib
	javac -Xlint:all -Werror -proc:none -cp '$(@D)/lib/*' -d $(@D) $<

$(CACHE)/gocql-client: $(wildcard $(CLIENTS)/gocql/*)
	@go version 2>/dev/null | grep -qE ' go1\.(2[2-9]|[3-9][0-9])' || $(call conda,go-nocgo,1)
	cd $(CLIENTS)/gocql && CGO_ENABLED=0 go build -buildvcs=false -o $@

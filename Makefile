# `make demo` and `make test` each install what they lack. They need only Rust, and root or sudo for Debian's packages.

CARGO ?= cargo
SEEDS ?= 1 2 3
VERSION := $(shell sed -n 's/^version = "\(.*\)"$$/\1/p' Cargo.toml)
RELEASE := target/release/roadstead
E2E := $(CARGO) test --locked --workspace --test e2e -- --include-ignored --nocapture --exact
# Cargo cannot be told to leave one test target out, so the others are named.
TEST_ROOTS := $(wildcard crates/*/tests/*.rs crates/*/tests/*/main.rs)
SUITES := $(filter-out e2e,$(sort $(basename $(notdir $(TEST_ROOTS:/main.rs=)))))

# Two fleets keep two cores busy. A third would only eat into each test's deadlines.
export RUST_TEST_THREADS ?= 2
# Cargo would take make's number of jobs for its own.
unexport MAKEFLAGS MFLAGS
# Where `install-deps.sh node` puts a Node that is newer than the system's.
export PATH := $(CURDIR)/target/node/bin:$(PATH)

.PHONY: demo test test-build suites e2e web-tests lint rust-lint web-lint soak chaos rehearsal fuzz reference bench
.PHONY: build release install image archive pages deps web-deps test-deps

# Runs jobs on a local fleet of real clusters, and stays up until Ctrl-C. `make demo ARGS=--exit` ends by itself.
demo: deps
	$(MAKE) --no-print-directory pages || echo "warning: the demo goes on without the console's pages" >&2
	$(CARGO) run --locked --bin roadstead -- demo $(ARGS)

# Cargo does one build at a time, so that of the tests is first. The linters run in the time that the tests leave idle.
test:
	$(MAKE) --no-print-directory --jobs=2 test-deps test-build
	$(MAKE) --no-print-directory --jobs=2 --keep-going suites rust-lint
	$(MAKE) --no-print-directory --jobs=2 --keep-going e2e web-lint web-tests

test-build: deps
	$(CARGO) test --locked --workspace --no-run

# Kubernetes takes most of the tests' CPU, and less of it where its garbage collector may spend memory.
suites e2e: export GOGC ?= 400
suites e2e: export GOMEMLIMIT ?= 1GiB

# Each crate's own tests.
suites: test-deps
	$(CARGO) test --locked --workspace --no-fail-fast --lib --bins $(addprefix --test ,$(SUITES))
	$(CARGO) test --locked --workspace --no-fail-fast --doc

# The tests of the whole product. `make e2e ARGS=soak::` picks some.
e2e: test-deps test-build
	$(CARGO) test --locked --workspace --test e2e -- $(ARGS)

# Those that need no browser. The others are in e2e, as `console::in_a_browser`.
web-tests: web-deps
	cd web && npm test --silent

lint: rust-lint web-lint

rust-lint: deps
	scripts/install-deps.sh linters
	$(CARGO) fmt --all --check
	nice -n 19 $(CARGO) clippy --quiet --locked --workspace --all-targets -- --deny warnings

web-lint: web-deps
	cd web && nice -n 19 npm run --silent types && nice -n 19 npm run --silent lint

# Twenty minutes of all five components under load and faults, on the release build. SEED and SOAK_MINUTES change it.
soak: release
	ROADSTEAD_BINARY=$(CURDIR)/$(RELEASE) $(E2E) soak::at_length

# Installs the chart in a sandbox. Then, under load: an upgrade, a rollback, new credentials and an etcd restore.
rehearsal: release test-deps
	ROADSTEAD_BINARY=$(CURDIR)/$(RELEASE) $(E2E) helm::rehearsal

# Each component's own crashes and cuts at full length, once for each seed. Then a sweep of 10,000 tasks, and many
# more histories for the planner.
chaos: test-deps build
	for seed in $(SEEDS); do \
	    SEED=$$seed $(E2E) chaos::at_length offload::on_simulated_nodes schedules::on_simulated_nodes || exit; \
	done
	$(E2E) research::sweeps::at_length
	PLANNER_SEEDS=1000 $(CARGO) test --locked --workspace --test planner

# Feeds our parsers to cargo-fuzz. `make fuzz ARGS="600 cron"` gives one of them ten minutes.
fuzz: deps
	.fuzz/run $(ARGS)

# Rewrites what is generated from the code: docs/reference, and the chart's roles.
reference: build
	UPDATE_GENERATED=1 $(CARGO) test --locked --workspace --bin roadstead current
	UPDATE_GENERATED=1 $(CARGO) test --locked --workspace --test e2e manual::

# Measures the release build beside the floor that the API server sets. `make bench ARGS=--help` lists the choices.
bench: release
	$(CARGO) bench --locked --workspace --bench admission -- $(ARGS)

build: deps
	$(CARGO) build --locked --workspace

# A release build takes in the pages that it finds in web/dist.
release: pages
	$(CARGO) build --locked --release --bin roadstead

install: pages
	$(CARGO) install --locked --path crates/roadstead

# A container image, with no Docker. `make image IMAGE=registry.example.org/roadstead:0.1.0` names it.
image: release
	scripts/image.sh $(RELEASE) target/dist/roadstead-$(VERSION)-image.tar $(IMAGE)

# The binary, its completions, the manual and the chart.
archive: release
	scripts/archive.sh $(RELEASE) target/dist

pages: web/dist/index.html

# Only when a source has changed, since new pages cost a release build minutes.
web/dist/index.html: $(shell find web/src web/public) $(wildcard web/*.html web/*.json web/vite.config.ts) | web-deps
	cd web && npm run --silent build -- --logLevel warn

deps:
	scripts/install-deps.sh

web-deps: deps
	scripts/install-deps.sh node

test-deps: pages
	scripts/install-deps.sh tests

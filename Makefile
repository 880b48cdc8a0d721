# `make demo` and `make test` each install what they lack. They need only Rust, and root or sudo for Debian's packages.

CARGO ?= cargo
SEEDS ?= 1 2 3

# Tests on real clusters spend much of their time waiting, so even two cores can run three.
export RUST_TEST_THREADS ?= 3
# Cargo would take make's number of jobs for its own.
unexport MAKEFLAGS

.PHONY: demo test suites lint soak bench build deps test-deps

# Runs jobs on a local fleet of real clusters, and stays up until Ctrl-C. `make demo ARGS=--exit` ends by itself.
demo: deps
	$(CARGO) run --locked --bin roadstead -- demo $(ARGS)

# The linters run in the time that the tests leave idle.
test:
	$(MAKE) --no-print-directory --jobs=2 --keep-going lint suites

suites: test-deps
	$(CARGO) test --locked --workspace --no-fail-fast

# It has a folder of its own, since cargo locks the one that it builds in.
lint: deps
	scripts/install-deps.sh linters
	$(CARGO) fmt --all --check
	nice -n 19 $(CARGO) clippy --quiet --locked --workspace --all-targets --target-dir target/lint -- --deny warnings

# Kills controllers and cuts members at full length, once for each seed. Then many more histories for the planner.
soak: test-deps build
	for seed in $(SEEDS); do \
	    SEED=$$seed $(CARGO) test --locked --workspace --test e2e -- --include-ignored --exact \
	        chaos::at_length offload::on_simulated_nodes schedules::on_simulated_nodes || exit; \
	done
	PLANNER_SEEDS=1000 $(CARGO) test --locked --workspace --test planner

# Measures the release build beside the floor that the API server sets. `make bench ARGS=--help` lists the choices.
bench: deps
	$(CARGO) build --locked --release --bin roadstead
	$(CARGO) bench --locked --package roadstead-e2e --bench admission -- $(ARGS)

build: deps
	$(CARGO) build --locked --workspace

deps:
	scripts/install-deps.sh

test-deps: deps
	scripts/install-deps.sh tests

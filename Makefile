# `make demo` and `make test` each install what they lack. They need only Rust, and root or sudo for Debian's packages.

CARGO ?= cargo

# Tests on real clusters spend much of their time waiting, so even two cores can run three.
export RUST_TEST_THREADS ?= 3

.PHONY: demo test bench lint build deps

# Runs jobs on a local fleet of real clusters, and stays up until Ctrl-C. `make demo ARGS=--exit` ends by itself.
demo: deps
	$(CARGO) run --locked --bin roadstead -- demo $(ARGS)

# The end-to-end tests run the binary that `build` leaves.
test: lint build
	scripts/install-deps.sh tests
	$(CARGO) test --locked --workspace --no-fail-fast

# Measures the release build beside the floor that the API server sets. `make bench ARGS=--help` lists the choices.
bench: deps
	$(CARGO) build --locked --release --bin roadstead
	$(CARGO) bench --locked --package roadstead-e2e --bench admission -- $(ARGS)

lint: deps
	scripts/install-deps.sh linters
	$(CARGO) fmt --all --check
	$(CARGO) clippy --locked --workspace --all-targets -- --deny warnings

build: deps
	$(CARGO) build --locked --workspace

deps:
	scripts/install-deps.sh

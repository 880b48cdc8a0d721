name: CI

on:
  push:
    branches: [main]
  pull_request:
  # A release runs this first.
  workflow_call:

permissions:
  contents: read

concurrency:
  group: ci-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    # The tests make images from Debian 12's packages. The sandbox makes namespaces and mounts, which Docker forbids
    # to a container that is not privileged.
    container:
      image: rust:1.95-bookworm
      options: --privileged --init
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-node@v5
        with:
          node-version: 22
          package-manager-cache: false
      # Ubuntu's AppArmor takes the powers of a user namespace from unprivileged programs. The setting is the runner's.
      - name: Allow user namespaces
        run: |
          setting=/proc/sys/kernel/apparmor_restrict_unprivileged_userns
          if [ -e "$setting" ]; then echo 0 >"$setting"; fi
      - uses: actions/cache@v4
        with:
          key: downloads-${{ hashFiles('Cargo.lock', 'crates/sandbox/src/programs.rs') }}
          restore-keys: downloads-
          path: |
            /usr/local/cargo/registry/cache
            ~/.cache/roadstead/programs
      - run: .ci/run
      # Where containers cannot run, the tests that need them are skipped. That must not pass unseen.
      - name: Check that containers ran
        run: |
          target/debug/roadstead sandbox up --members 0 --nodes containers
          target/debug/roadstead sandbox down

  containerfile:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - run: shellcheck .ci/run scripts/*.sh
      - run: docker build --file Containerfile --tag roadstead .
      - run: docker run --rm --read-only --network none roadstead --version

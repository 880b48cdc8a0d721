#!/bin/sh
# Installs what this machine lacks, and changes nothing if it lacks nothing.
#
#   install-deps.sh           a C toolchain, and what the sandbox needs to run containers
#   install-deps.sh linters   rustfmt and clippy
#   install-deps.sh node      Node, and the packages that the console's pages are built with
#   install-deps.sh tests     the servers, clients and browser that the tests run
set -eu
root=$(cd "$(dirname "$0")/.." && pwd)
PATH=$root/target/node/bin:$PATH:/usr/sbin:/sbin

has() { command -v "$1" >/dev/null 2>&1; }

fail() {
    echo "error: $*" >&2
    exit 1
}

as_root() {
    if [ "$(id -u)" -eq 0 ]; then "$@"; else sudo "$@"; fi
}

can_install() {
    has apt-get && { [ "$(id -u)" -eq 0 ] || has sudo; }
}

install_linters() {
    for linter in rustfmt:fmt clippy:clippy; do
        cargo "${linter#*:}" --version >/dev/null 2>&1 && continue
        has rustup || fail "${linter%:*} is missing; install it in the same way as Rust"
        rustup component add "${linter%:*}"
    done
}

missing_for_building() {
    has cc || echo gcc
    [ -e /usr/include/stdio.h ] || ! has apt-get || echo libc6-dev
    [ -e /etc/ssl/certs/ca-certificates.crt ] || ! has apt-get || echo ca-certificates
}

missing_for_containers() {
    for pair in containerd:containerd runc:runc ip:iproute2 iptables:iptables newuidmap:uidmap mount:mount; do
        has "${pair%:*}" || echo "${pair#*:}"
    done
    # The stand-in image has no libraries, and ldd succeeds only on a program that needs some.
    if ! has busybox || ldd "$(command -v busybox)" >/dev/null 2>&1; then echo busybox-static; fi
}

missing_for_tests() {
    for pair in pgbackrest:pgbackrest sshd:openssh-server ssh:openssh-client rsync:rsync; do
        has "${pair%:*}" || echo "${pair#*:}"
    done
    has chromium-headless-shell || echo chromium-headless-shell
    ls /usr/lib/postgresql/*/bin/postgres >/dev/null 2>&1 || echo postgresql
    /usr/bin/python3 -m pip --version >/dev/null 2>&1 || echo python3-pip
}

apt_install() {
    echo "Installing $*" >&2
    as_root apt-get update --quiet
    as_root env DEBIAN_FRONTEND=noninteractive apt-get install --quiet --yes --no-install-recommends "$@"
}

# Debian starts and enables a server as it installs it. The sandbox and the tests run their own, so that is held off.
apt_install_without_services() {
    services=
    for package; do
        case $package in
            containerd) services="$services containerd.service" ;;
            openssh-server) services="$services ssh.service" ;;
            postgresql) services="$services postgresql.service postgresql@.service" ;;
        esac
    done
    trap release_services EXIT
    trap 'exit 1' INT TERM
    for service in $services; do
        if [ -d /run/systemd/system ]; then as_root systemctl --quiet mask --runtime "$service"; fi
    done
    apt_install "$@"
}

release_services() {
    for service in $services; do
        if [ -d /run/systemd/system ]; then as_root systemctl --quiet unmask --runtime "$service"; fi
        as_root rm -f "/etc/systemd/system/multi-user.target.wants/$service"
    done
}

install_packages() {
    building=$(missing_for_building | xargs)
    containers=$(missing_for_containers | xargs)
    [ -n "$building$containers" ] || return 0
    if ! can_install; then
        [ -z "$building" ] || fail "cannot install without apt-get and root or sudo; install these yourself: $building"
        echo "warning: the sandbox will simulate its nodes until these are installed: $containers" >&2
        return 0
    fi
    # shellcheck disable=SC2086 # The lists are split into packages on purpose.
    apt_install_without_services $building $containers
}

install_test_programs() {
    programs=$(missing_for_tests | xargs)
    [ -n "$programs" ] || return 0
    can_install || fail "cannot install without apt-get and root or sudo; install these yourself: $programs"
    # shellcheck disable=SC2086 # The list is split into packages on purpose.
    apt_install_without_services $programs
}

# Debian does not package it. The tests put it in an image, with Debian's Python.
install_jupyterlab() {
    version=4.7.0 folder=$root/target/jupyterlab
    [ ! -d "$folder/jupyterlab-$version.dist-info" ] || return 0
    echo "Installing JupyterLab $version" >&2
    rm -rf "$folder" "$folder.part"
    PIP_ROOT_USER_ACTION=ignore /usr/bin/python3 -m pip install --quiet --target "$folder.part" "jupyterlab==$version"
    mv "$folder.part" "$folder"
}

# Vite needs 20.19 or 22.12.
is_new_enough() {
    echo "$1" | awk -F. '{ exit !($1 > 22 || ($1 == 22 && $2 >= 12) || ($1 == 20 && $2 >= 19)) }'
}

has_node() { has npm && has node && is_new_enough "$(node --print process.versions.node)"; }

# Debian 12's is too old, so there it comes from conda-forge.
install_node() {
    if has_node; then return 0; fi
    if can_install && ! has node; then
        as_root apt-get update --quiet
        if is_new_enough "$(LC_ALL=C apt-cache policy nodejs | sed -n 's/.*Candidate: //p')"; then
            apt_install nodejs npm
            return 0
        fi
    fi
    for conda in micromamba mamba conda; do
        has "$conda" || continue
        echo "Installing Node 22 into target/node" >&2
        "$conda" create --quiet --yes --prefix "$root/target/node" --override-channels --channel conda-forge nodejs=22
        hash -r
        return 0
    done
    fail "the console's pages need npm and Node 20.19 or 22.12 and later; install them, or micromamba to fetch them with"
}

install_web_packages() {
    installed=$root/web/node_modules/.installed-from
    if cmp -s "$root/web/package-lock.json" "$installed"; then return 0; fi
    echo "Installing the console's npm packages" >&2
    (cd "$root/web" && npm ci --no-audit --no-fund)
    cp "$root/web/package-lock.json" "$installed"
}

has cargo || fail "cargo is not on PATH; install Rust 1.95 or later"
case "${1:-}" in
    "") install_packages ;;
    linters) install_linters ;;
    node) install_node; install_web_packages ;;
    tests) install_test_programs; install_jupyterlab ;;
    *) fail "unknown argument \`$1\`; give none, \`linters\`, \`node\` or \`tests\`" ;;
esac

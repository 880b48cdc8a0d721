#!/bin/sh
# Assembles the container image's files in a new folder. `image.sh` and the Containerfile both pack what this makes.
#
#   rootfs.sh BINARY FOLDER
#
# The libraries are this machine's, so run it where the binary was built.
set -eu
umask 022
export LC_ALL=C
unset LD_LIBRARY_PATH LD_PRELOAD
root=$(cd "$(dirname "$0")/.." && pwd)
# shellcheck source=scripts/common.sh
. "$root/scripts/common.sh"

[ $# -eq 2 ] || fail "usage: rootfs.sh BINARY FOLDER"
binary=$1 folder=$2
need_binary "$binary"
[ ! -e "$folder" ] || fail "\`$folder\` exists already; name a new folder"

# Copies a file of this machine to the same path in the image, following links.
take() { install -D -m "$1" "$2" "$folder$2"; }

add_program() {
    mkdir -p "$folder/usr/local/bin"
    strip -o "$folder/usr/local/bin/roadstead" "$binary"
    chmod 755 "$folder/usr/local/bin/roadstead"
    install -D -m 644 "$root/LICENSE" "$folder/usr/share/doc/roadstead/LICENSE"
}

add_libraries() {
    # It fails on a static binary, which needs none.
    linked=$(ldd "$binary" 2>/dev/null) || return 0
    case $linked in *"not found"*) fail "this machine lacks a library that the binary needs:
$linked" ;; esac
    for word in $linked; do
        case $word in /*) take 755 "$word" ;; esac
        # Before 2.34, glibc loads these to look a name up.
        case $word in /*/libc.so.6)
            for module in libnss_dns.so.2 libnss_files.so.2 libresolv.so.2; do
                if [ -e "${word%/*}/$module" ]; then take 755 "${word%/*}/$module"; fi
            done ;;
        esac
    done
}

# Mozilla's list where it is kept apart, since the system's bundle also has the authorities that only this machine trusts.
add_authorities() {
    mkdir -p "$folder/etc/ssl/certs"
    for list in '/usr/share/ca-certificates/mozilla/*.crt' /etc/ssl/certs/ca-certificates.crt /etc/pki/tls/cert.pem; do
        # shellcheck disable=SC2086 # The first is a pattern.
        if grep -h '' $list >"$folder/etc/ssl/certs/ca-certificates.crt" 2>/dev/null; then return 0; fi
    done
    fail "this machine has no CA certificates; install ca-certificates"
}

add_settings() {
    cat >"$folder/etc/passwd" <<END
root:x:0:0:root:/:/sbin/nologin
roadstead:x:65532:65532:Roadstead:/:/sbin/nologin
END
    printf '%s\n' root:x:0: roadstead:x:65532: >"$folder/etc/group"
    printf '%s\n' 'passwd: files' 'group: files' 'hosts: files dns' >"$folder/etc/nsswitch.conf"
    mkdir -m 1777 "$folder/tmp"
}

# The licences of what came from Debian's packages, and the records by which a vulnerability scanner knows them.
add_package_records() {
    command -v dpkg-query >/dev/null || return 0
    take 644 /etc/os-release
    if [ -e /etc/debian_version ]; then take 644 /etc/debian_version; fi
    mkdir -p "$folder/var/lib/dpkg/status.d"
    for package in libc6 libgcc-s1 ca-certificates; do
        record=$(dpkg-query --status "$package" 2>/dev/null) || continue
        printf '%s\n' "$record" >"$folder/var/lib/dpkg/status.d/$package"
        if [ -e "/usr/share/doc/$package/copyright" ]; then take 644 "/usr/share/doc/$package/copyright"; fi
    done
}

add_program
add_libraries
add_authorities
add_settings
add_package_records

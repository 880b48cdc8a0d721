#!/bin/sh
# Packs a release: the binary, with its manual, examples, chart and shell completions.
#
#   archive.sh BINARY OUTPUT_FOLDER
#
# It writes roadstead-VERSION-linux-ARCHITECTURE.tar.gz, and SHA256SUMS for every roadstead-* file in the folder.
# The same inputs give the same bytes. SOURCE_DATE_EPOCH is the time of the files (default: that of the last commit).
set -eu
umask 022
export LC_ALL=C
root=$(cd "$(dirname "$0")/.." && pwd)
# shellcheck source=scripts/common.sh
. "$root/scripts/common.sh"

[ $# -eq 2 ] || fail "usage: archive.sh BINARY OUTPUT_FOLDER"
need_binary "$1"
binary=$(realpath "$1") output=$2
version=$(version_of "$1")
name=roadstead-$version-linux-$(uname -m)
epoch=${SOURCE_DATE_EPOCH:-$(git -C "$root" log -1 --format=%ct 2>/dev/null || echo 0)}

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
trap 'exit 1' HUP INT TERM
folder=$work/$name
mkdir -p "$folder/completions" "$output"

strip -o "$folder/roadstead" "$binary"
# At the paths that they have in a checkout, so that the manual's links and commands hold.
(cd "$root" && cp -R LICENSE README.md ARCHITECTURE.md deploy docs examples "$folder")
"$binary" completions bash >"$folder/completions/roadstead.bash"
"$binary" completions zsh >"$folder/completions/_roadstead"
"$binary" completions fish >"$folder/completions/roadstead.fish"

tar --create --file="$work/$name.tar" --directory="$work" --format=gnu --sort=name --mtime="@$epoch" \
    --owner=0 --group=0 --numeric-owner --mode=u=rwX,go=rX "$name"
gzip --no-name "$work/$name.tar"
mv "$work/$name.tar.gz" "$output/"
(
    cd "$output"
    # A copy that was unpacked here is a folder.
    for file in roadstead-*; do [ -d "$file" ] || sha256sum "$file"; done >SHA256SUMS
)
echo "Wrote $output/$name.tar.gz" >&2

#!/bin/sh
# Packs a binary as a container image, with no container engine and no root.
#
#   image.sh BINARY OUTPUT.tar [NAME:TAG]
#
# The archive is an OCI layout with Docker's `manifest.json` beside it, so Docker, Podman, containerd and skopeo all
# read it. Its layer is not compressed, since a push does that. The same inputs give the same bytes.
#
#   SOURCE_DATE_EPOCH   the time of the image and its files (default 0)
#   IMAGE_SOURCE        the repository's URL, for a label
#   IMAGE_REVISION      the commit, for a label
set -eu
umask 022
export LC_ALL=C
scripts=$(cd "$(dirname "$0")" && pwd)
# shellcheck source=scripts/common.sh
. "$scripts/common.sh"

case $# in 2 | 3) ;; *) fail "usage: image.sh BINARY OUTPUT.tar [NAME:TAG]" ;; esac
need_binary "$1"
[ ! -d "$2" ] || fail "\`$2\` is a folder; name the archive to write"
binary=$(realpath "$1") output=$2 epoch=${SOURCE_DATE_EPOCH:-0}
version=$(version_of "$1")
matches "$epoch" '[0-9]+' || fail "SOURCE_DATE_EPOCH is a number of seconds, not \`$epoch\`"
created=$(date -u -d "@$epoch" +%Y-%m-%dT%H:%M:%SZ)

reference=${3:-roadstead:$version}
word='[a-z0-9]+([._-]+[a-z0-9]+)*'
matches "$reference" "($word(:[0-9]+)?/)?$word(/$word)*:[A-Za-z0-9_][A-Za-z0-9._-]{0,127}" ||
    fail "\`$reference\` is not NAME:TAG with a name in lower case, such as \`registry.example.com/roadstead:$version\`"
# containerd looks an image up by its whole name, with the parts that a short one leaves out.
case $reference in
    localhost/*) whole=$reference ;;
    */*) case ${reference%%/*} in *[.:]*) whole=$reference ;; *) whole=docker.io/$reference ;; esac ;;
    *) whole=docker.io/library/$reference ;;
esac

case $(uname -m) in
    x86_64) architecture=amd64 ;;
    aarch64) architecture=arm64 ;;
    *) fail "images are made on x86_64 and aarch64, and this is $(uname -m)" ;;
esac

work=$(mktemp -d)
trap 'rm -rf "$work" "$output.part"' EXIT
trap 'exit 1' HUP INT TERM
mkdir -p "$work/layout/blobs/sha256" "$(dirname "$output")"

# Writes all that the folder $1 holds to standard output, with nothing of who packed it or when.
pack() {
    (cd "$1" && tar --create --format=gnu --sort=name --mtime="@$epoch" --owner=0 --group=0 --numeric-owner -- *)
}

# Files `$work/blob` under its digest, and sets `hash` and `descriptor` for the media type $1.
store() {
    hash=$(sha256sum <"$work/blob")
    hash=${hash%% *}
    descriptor="\"mediaType\":\"$1\",\"digest\":\"sha256:$hash\",\"size\":$(wc -c <"$work/blob")"
    mv "$work/blob" "$work/layout/blobs/sha256/$hash"
}

labels=
label() {
    [ -n "$2" ] || return 0
    matches "$2" '[^"\\[:cntrl:]]+' || fail "the label \`$1\` cannot hold quotes, backslashes or line breaks"
    labels="${labels:+$labels,}\"org.opencontainers.image.$1\":\"$2\""
}
label title Roadstead
label description "Shares a fleet of Kubernetes clusters among batch jobs, pods, classes and maintenance"
label licenses Apache-2.0
label version "$version"
label source "${IMAGE_SOURCE:-}"
label revision "${IMAGE_REVISION:-}"

"$scripts/rootfs.sh" "$binary" "$work/root"
pack "$work/root" >"$work/blob"
rm -rf "$work/root"
store application/vnd.oci.image.layer.v1.tar
layer=$descriptor layer_hash=$hash

# The Containerfile says the same.
cat >"$work/blob" <<END
{
  "created": "$created",
  "architecture": "$architecture",
  "os": "linux",
  "config": {
    "User": "65532:65532",
    "Env": ["PATH=/usr/local/bin"],
    "Entrypoint": ["/usr/local/bin/roadstead"],
    "WorkingDir": "/",
    "Labels": {$labels}
  },
  "rootfs": {"type": "layers", "diff_ids": ["sha256:$layer_hash"]},
  "history": [{"created": "$created", "created_by": "scripts/image.sh"}]
}
END
store application/vnd.oci.image.config.v1+json
config=$descriptor config_hash=$hash

cat >"$work/blob" <<END
{
  "schemaVersion": 2,
  "mediaType": "application/vnd.oci.image.manifest.v1+json",
  "config": {$config},
  "layers": [{$layer}]
}
END
store application/vnd.oci.image.manifest.v1+json

cat >"$work/layout/index.json" <<END
{
  "schemaVersion": 2,
  "mediaType": "application/vnd.oci.image.index.v1+json",
  "manifests": [{
    $descriptor,
    "platform": {"architecture": "$architecture", "os": "linux"},
    "annotations": {"io.containerd.image.name": "$whole", "org.opencontainers.image.ref.name": "${reference##*:}"}
  }]
}
END
cat >"$work/layout/manifest.json" <<END
[{"Config": "blobs/sha256/$config_hash", "RepoTags": ["$reference"], "Layers": ["blobs/sha256/$layer_hash"]}]
END
echo '{"imageLayoutVersion": "1.0.0"}' >"$work/layout/oci-layout"

pack "$work/layout" >"$output.part"
mv "$output.part" "$output"
echo "Wrote $reference to $output" >&2

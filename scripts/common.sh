# shellcheck shell=sh
# What the scripts that pack a binary have in common. They source this file.

fail() {
    echo "error: $*" >&2
    exit 1
}

# Whether all of $1, which must not be empty, matches the extended regular expression $2.
matches() { [ "$(printf '%s\n' "$1" | grep -Ex "$2")" = "$1" ] && [ -n "$1" ]; }

need_binary() {
    [ -f "$1" ] || fail "there is no binary at \`$1\`; build one with \`cargo build --release\`"
    command -v strip >/dev/null || fail "\`strip\` is missing; install binutils"
}

# Prints the version of the binary $1, which must be Roadstead.
version_of() {
    answer=$("$(realpath "$1")" --version) || fail "cannot ask \`$1\` for its version"
    matches "$answer" 'roadstead [0-9][0-9A-Za-z.+-]*' || fail "\`$1\` is not Roadstead: its version is \`$answer\`"
    echo "${answer#roadstead }"
}

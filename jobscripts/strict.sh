set -eo pipefail
fail() { printf 'error: %s\n  fix: %s\n' "$1" "$2" >&2; exit 1; }

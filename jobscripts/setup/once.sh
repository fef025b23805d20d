is_ready() { [[ -e $1/ready && -x $1/bin/python ]]; }

# once FOLDER FUNCTION: of runs that start together, one builds and the others wait.
once() {
    { mkdir -p "${1%/*}" && touch "$1.lock"; } 2> /dev/null ||
        fail "cannot write to $HPCFLOW_CACHE_DIR" "set HPCFLOW_CACHE_DIR to a folder with 10 GB free"
    (
        flock --nonblock 9 || { echo "Waiting for another run that is building the same environment." >&2; flock 9; } ||
            fail "the file system of $HPCFLOW_CACHE_DIR has no locks" "set HPCFLOW_CACHE_DIR to a folder on another file system"
        is_ready "$1" || "$2"
    ) 9> "$1.lock"
}

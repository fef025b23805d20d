# step DESCRIPTION COMMAND...: says what is being done, and keeps the output unless it fails.
step() {
    local description=$1 started=$SECONDS lines
    shift
    printf '  %s ... ' "$description" >&2
    echo "== $description" >> "$log" || fail "cannot write $log" "free some space, or set HPCFLOW_CACHE_DIR to a folder with 10 GB free"
    lines=$(wc -l < "$log")
    if { "$@" >> "$log" 2>&1; exit; } | show_progress; then
        echo "$((SECONDS - started)) s" >&2
        return
    fi
    echo failed >&2
    explain
}

# Until its input closes. On a terminal it renews one line each second, and in a log it adds two lines a minute.
show_progress() {
    local next=15 seconds
    while read -r -t 1 || (($? > 128)); do
        seconds=$((SECONDS - started))
        if [[ -t 2 && ${TERM:-dumb} != dumb ]]; then
            printf '\r\e[K%.76s' "  $description ... $seconds s$(latest)" >&2 || true
        elif ((seconds >= next)); then
            printf '\n    still running after %s s%s ... ' "$seconds" "$(latest)" >&2 || true
            next=$((seconds + 30))
        fi
    done
    [[ ! -t 2 || ${TERM:-dumb} == dumb ]] || printf '\r\e[K  %s ... ' "$description" >&2 || true
}

# The last package that the installer has named, until pip installs them all. An address could contain a password, so it does not count.
latest() {
    tail -n "+$((lines + 1))" "$log" |
        sed -nE -e 's/^Installing collected packages: .*/ (installing the packages)/p' \
            -e 's/^ *(Download(ing|ed)|Collecting|Building( wheel for)?) ([[:alnum:]_.-]{1,40})([ =<>~[-].*)?$/ (\L\1\E \4)/p' | tail -n 1
}

# found PATTERN: puts the step's first such line in $line.
found() { line=$(tail -n "+$((lines + 1))" "$log" | grep -aiE -m 1 "$1" | sed 's/^[[:space:]]*//' | cut -c 1-300) || [[ -n $line ]]; }
failed() { fail "$description failed $1 (see $log)${line:+: $line}" "$2"; }

# One fault often brings on those that are tested after it.
explain() {
    local line
    if found 'No space left on device|Disk quota exceeded' || ! echo >> "$log"; then
        failed "because the disk or its quota is full" "free some space, or set HPCFLOW_CACHE_DIR and TMPDIR to folders with 10 GB free"
    elif found 'Killed signal terminated|compiler error: Killed|memory exhausted|Cannot allocate memory|out of memory allocating|MemoryError'; then
        failed "because memory ran out" "try again with MAKEFLAGS=-j1 CMAKE_BUILD_PARALLEL_LEVEL=1, or on a machine that allows more memory"
    elif found 'Could not resolve|name resolution|Name or service not known|dns error|Network is unreachable|Connection (refused|reset)|timed out|ProxyError|certificate|error sending request|Failed to fetch'; then
        [[ -z $SLURM_JOB_ID ]] || failed "on a compute node, and compute nodes often cannot download" "run this on the login node: bash setup.sh"
        failed "because a download did not work" "check the network. If you are behind a proxy, set HTTPS_PROXY and SSL_CERT_FILE"
    elif found 'fatal error: Python\.h'; then
        failed "because this Python has no headers" "install them (python3-dev or python3-devel), or use another Python"
    elif found 'CPU time limit exceeded|fork: (retry: )?Resource temporarily|vfork: Resource temporarily'; then
        failed "at a limit of this login node" "try again with MAKEFLAGS=-j1, or in an interactive job"
    elif found "version .[A-Z]+_[0-9.]+. not found" && [[ ! $line =~ GLIBCXX|CXXABI ]]; then
        failed "because two copies of a library clash" "put the MPI's lib folder first on LD_LIBRARY_PATH, or use another MPI module"
    elif found ':[0-9]+: (fatal )?error: |: undefined reference to|ld: cannot find'; then
        failed "in the compiler, $("${CXX:-c++}" --version 2>&1 | sed -n 1p)" "use GCC 11 to 14: set CC and CXX, or on a cluster load a gcc module"
    elif found '(GLIBCXX|CXXABI)_[0-9.]+. not found'; then
        failed "because an older libstdc++ than the compiler's was loaded" "put the compiler's lib folder first on LD_LIBRARY_PATH, or use the system's g++"
    elif found 'No matching distribution|No solution found|ResolutionImpossible|Could not solve|PackagesNotFound|ResolvePackageNotFound|UnsatisfiableError'; then
        tail -n 15 "$log" >&2
        failed "because the package index has no versions that fit" "check your index settings and the versions that you asked for. They may be too old for this Python"
    elif found "Failed to build|Failed building wheel"; then
        tail -n 15 "$log" >&2
        failed "because a package has no wheel for this Python, and did not build" "ask for a newer version of it, or add an older Python's module to the site file"
    else
        tail -n 15 "$log" >&2
        found 'Could NOT find|CMake Error|^[[:space:]]*[A-Za-z]+Error: ' || true
        [[ -z $SLURM_JOB_ID ]] || failed "on a compute node, for a reason that hpcflow does not know" "run this on the login node: bash setup.sh"
        failed "for a reason that hpcflow does not know" "read the log, fix the problem and try again"
    fi
}

# mark ENVIRONMENT: notes that this run uses it, so that `hpcflow clean` leaves it alone until the run is over.
mark() {
    local run
    run=$(realpath "$(dirname "$0")")
    [[ $1 == "$HPCFLOW_CACHE_DIR"/* && -e $run/plan.json ]] || return 0
    { mkdir -p "$1.runs" && ln -sfn "$run" "$1.runs/$(sha256sum <<< "$run" | cut -c 1-16)"; } 2> /dev/null || true
}

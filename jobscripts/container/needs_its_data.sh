[[ -n $HPCFLOW_IN_IMAGE || ! -e $(dirname "$0")/mounted/container ]] || {
    printf 'error: %s\n  fix: %s\n' "this run can find its data only through its container" "start the container again, or run its run.sh" >&2
    exit 1
}

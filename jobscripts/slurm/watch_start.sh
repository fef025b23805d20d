# watch_start PID: a launcher that starts no worker would hold the nodes until the time limit.
watch_start() {
    local limit=$((2 * ${HPCFLOW_START_SECONDS:-180})) waited
    for ((waited = 0; waited < limit; waited++)); do
        sleep 1
        ! compgen -G "$HPCFLOW_ATTEMPT/worker_*" > /dev/null && kill -0 "$1" 2> /dev/null || return 0
    done
    grep -qsE 'hpcflow\.worker\.supervisor|submitit' "/proc/$1/cmdline" || return 0 # job.txt starts something else.
    printf 'error: %s\n  fix: %s\n' "the launcher started no worker in $limit seconds" "hpcflow doctor tries the other ways to start them" >&2
    pkill -KILL -P "$1" || true
    kill -KILL "$1"
}

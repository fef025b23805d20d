# stage_meanwhile: runs stage_data beside the next steps. If either side fails, the other is stopped.
stage_meanwhile() {
    local builder=$BASHPID
    echo "  preparing the data in the background" >&2
    trap '[[ -z $description ]] || echo stopped >&2; cat "$log.data" >&2; exit 1' USR1
    trap stop_staging EXIT
    {
        trap 'exit 143' TERM # With a trap, it first waits for the staging, which has files to remove.
        (stage_data) || { kill -USR1 "$builder"; stop_children "$builder" "$BASHPID"; exit 1; }
    } 9>&- &> "$log.data" &
    staging=$!
}

stop_staging() {
    [[ -z $(jobs -pr) ]] || stop_tree "$staging"
    wait
    rm -f "$log.data"
}

# It leaves a file, since the build runs in a subshell.
wait_for_data() {
    [[ -z $(jobs -pr) ]] || echo "  waiting for the data" >&2
    wait "$staging"
    cat "$log.data" >&2
    touch "$environment/staged-by-$$"
}
was_staged() { [[ -e $environment/staged-by-$$ ]] && rm "$environment/staged-by-$$"; }

# All stay in one process group, so that Ctrl-C and scancel reach them. So a part of it is stopped one by one.
stop_tree() {
    kill -STOP "$1" 2> /dev/null || return 0 # Otherwise it could start another child.
    stop_children "$1"
    { kill -TERM "$1" && kill -CONT "$1"; } 2> /dev/null || true
}

# stop_children PROCESS [EXCEPT]
stop_children() {
    local file files
    files=$(grep -lsE "^PPid:\s+$1$" /proc/[0-9]*/status) || true
    for file in $files; do
        [[ $file == "/proc/$2/status" ]] || stop_tree "${file//[^0-9]/}"
    done
}

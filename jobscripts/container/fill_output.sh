# mounted/ is made first and plan.json last, so a start that was cut short here can be repeated.
[[ -d $output/mounted || -e $output/plan.json || -z $(ls --ignore=lost+found "$output") ]] ||
    fail "$output is not empty, and is not a run folder" "set OUTPUT_DIR to another folder"
mkdir -p "$output/mounted/copied"
exec 7< "$output/mounted"
n=1
while [[ -e $output/attempt_$n ]]; do n=$((n + 1)); done
is_free() { flock --nonblock --conflict-exit-code 75 "$@" 2> /dev/null || (($? != 75)); }
{ is_free 7 && { ((n == 1)) || is_free "$output/attempt_$((n - 1))" true; }; } ||
    fail "another job is already running in $output" "wait for it, or stop it"
[[ ! -e $output/plan.json ]] || cmp --silent "$here/$DEVICE/plan.json" "$output/plan.json" ||
    fail "$output contains another run, or the same run for another DEVICE" "move it away, or set OUTPUT_DIR to another folder"

# What has been edited here since the last start replaces its copy. Otherwise the copy stays, with any edits of its own.
for source in "$here"/shared/* "$here/$DEVICE"/*; do
    name=${source##*/}
    [[ $name != plan.json ]] || continue
    digest=$(cd "${source%/*}" && find "$name" -type f -print0 | LC_ALL=C sort -z | xargs -0r sha256sum | sha256sum)
    before=$(cat "$output/mounted/copied/$name" 2> /dev/null) || before=$digest
    if [[ -e $output/plan.json && -e $output/$name && $before != "$digest" ]]; then
        mkdir -p "$output/before_attempt_$n"
        mv --backup=numbered "$output/$name" "$output/before_attempt_$n/"
        echo "note: $name has changed since the last start, so the old version was moved to before_attempt_$n/" >&2
    fi
    if [[ ! -e $output/$name ]]; then
        rm -rf "$output/mounted/new"
        cp -R "$source" "$output/mounted/new"
        [[ $name != changes.diff ]] || chmod go= "$output/mounted/new"
        mv "$output/mounted/new" "$output/$name"
    fi
    echo "$digest" > "$output/mounted/copied/$name"
done
[[ -e $output/plan.json ]] || { cp "$here/$DEVICE/plan.json" "$output/mounted/" && mv "$output/mounted/plan.json" "$output/"; }
ln -sfn "$data" "$output/mounted/data"
# Containers use the same process ids again, so this job could be taken for one that was cancelled.
rm -f "$output/submission.json" "$output/mounted/container"

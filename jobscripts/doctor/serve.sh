#!/bin/bash
# Runs trial after trial in one job, so that the queue is waited for once. It ends when none has come for five minutes.
touch "started-$SLURM_JOB_ID" || exit
trap '[[ -z $running ]] || kill -USR2 "$running"' USR2

end_steps() {
    squeue --noheader --steps --jobs="$SLURM_JOB_ID" --format=%i | grep -E '\.[0-9]+$' | xargs -r scancel --signal=KILL
}

idle_since=$SECONDS
while ((SECONDS - idle_since < 300)); do
    for request in trial_*/for-"$SLURM_JOB_ID"; do
        trial=${request%/*}
        [[ -e $request && ! -e $trial/done ]] || continue
        (cd "$trial" && exec setsid bash trial.sh >> "slurm-$SLURM_JOB_ID.out" 2>&1) &
        running=$!
        while kill -0 "$running" 2> /dev/null; do
            # Listing the folder gets past what NFS remembers of a missing file.
            if compgen -G "$trial/give-u[p]" > /dev/null; then end_steps; kill -KILL -- "-$running"; fi
            sleep 0.3
        done
        running=''
        end_steps
        touch "$trial/done"
        idle_since=$SECONDS
    done
    sleep 0.3
done

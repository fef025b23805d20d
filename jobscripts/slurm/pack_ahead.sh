# Looking at every file takes seconds on a shared file system. In the background here, neither you nor the job waits for it.
named=${extras:-$environment}.pack-names
if [[ -z $SLURM_JOB_ID ]] && compgen -G "$environment.pack-*.size" > /dev/null && rm -f "$named" 2> /dev/null; then
    (
        set +e
        layers=("$environment" ${extras:+"$extras"})
        { date +%s && outline "${layers[@]}" && pack_names "${layers[@]}"; } > "$named.$$" && mv "$named.$$" "$named"
        rm -f "$named.$$"
    ) < /dev/null &> /dev/null &
fi

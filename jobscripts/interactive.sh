[[ -t 0 ]] || exec bash
# Your .bashrc may put another Python first, so the job's paths are set again after it.
exec bash --rcfile <(
    echo '[[ ! -e ~/.bashrc ]] || source ~/.bashrc'
    printf 'export PATH=%q PYTHONPATH=%q\n' "$PATH" "$PYTHONPATH"
    echo 'PS1="(hpcflow) $PS1"'
) -i

# Root in a container becomes the owner of the output folder, whose files these will be. Where the engine maps the
# user to root, as rootless Docker and Podman do, root is that owner already.
become_owner() {
    local owner group groups kept as_owner
    owner=$(stat -L -c %u:%g -- "$output")
    # Docker makes a missing folder as root.
    if [[ $owner == 0:* && -n $OUTPUT_OWNER && -z $(ls -A -- "$output") ]] && grep -Eq '^ *0 +0 +4294967295$' /proc/self/uid_map; then
        chown -- "$OUTPUT_OWNER" "$output" && owner=$(stat -L -c %u:%g -- "$output")
    fi
    [[ $owner != 0:* ]] || return 0
    # The owner's other groups are not known here. That of the data may be needed, and so may those given to the container.
    groups=${owner#*:}
    for group in $(id -G; stat -L -c %g -- "$data" 2> /dev/null); do ((group == 0)) || groups+=,$group; done
    as_owner=(setpriv --reuid "${owner%:*}" --regid "${owner#*:}" --groups "$groups")
    kept=$(setpriv --dump 2> /dev/null | grep bounding | grep -oE 'sys_nice|ipc_lock' | sed 's/^/+/' | paste -sd ,) || true
    [[ -z $kept ]] || as_owner+=(--inh-caps "$kept" --ambient-caps "$kept")
    if "${as_owner[@]}" test -w "$output" -a -r "$here/run.sh" -a \( ! -e "$data" -o -r "$data" \) 2> /dev/null; then
        getent passwd "${owner%:*}" > /dev/null || { echo "user${owner%:*}:x:$owner::/tmp:/bin/sh" >> /etc/passwd; } 2> /dev/null || true
        DEVICE=$DEVICE exec "${as_owner[@]}" bash "$here/run.sh"
    fi
    echo "note: the files in $output will belong to root. Either the folder's owner cannot read $data or $here, or this image has no setpriv" >&2
}
[[ -z $HPCFLOW_IN_IMAGE || $EUID != 0 ]] || become_owner
[[ -w $output ]] || fail "the user $EUID cannot write to $output" "give that folder to this user, or start the container without --user"

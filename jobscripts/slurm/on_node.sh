# These run on each node, and read nothing from the shared file system. One that fails prints why.
because() { echo "$1"; exit 1; }

# open_disk DISK: goes into the user's private folder there, and takes its lock.
open_disk() {
    local kind root=$1/hpcflow-$UID
    [[ $1 =~ ^/[[:alnum:]_./@+-]*$ ]] || because "$1 is not an absolute path without spaces or special characters"
    [[ -d $1 && -w $1 ]] || because "$1 is not a folder that you can write to"
    kind=$(stat --file-system --format=%T "$1")
    [[ ! $kind =~ ^(tmpfs|ramfs)$ ]] || because "$1 is in memory, not on a disk"
    [[ $kind =~ ^(ext[234/]|xfs|btrfs|zfs|f2fs) ]] || because "$1 may be shared between nodes (its type is $kind)"
    [[ -k $1 || $(stat -L --format=%A "$1") != ????????w? ]] || because "other users can replace your files in $1"
    mkdir -m 700 "$root" 2> /dev/null
    [[ ! -L $root && -O $root && $(stat --format=%A "$root") == drwx--[-S]--- ]] || because "$root is not a private folder of yours"
    { cd "$root" && exec 9> .lock && chmod 700 .lock && flock --wait 600 9; } 2> /dev/null || because "$root cannot be locked"
    [[ -x .lock ]] || because "$1 does not allow programs to run (noexec)"
}

# A cleaner of /tmp may have removed files, or a job may have changed some. The touch also tells a cleaner that they are in use.
is_whole() (
    cd "$1" && [[ -e .pack/whole ]] && xargs -0 touch -ah -- < .pack/files &&
        [[ -z $(find . -name __pycache__ -prune -o -type f -newer .pack/whole -print -quit) ]]
) 2> /dev/null

# Each Python that runs from a copy holds a shared lock on the copy's folder.
discard() { [[ ! -e $1 ]] || { flock --nonblock "$1" mv -T "$1" ".part-old-$1" && rm -rf ".part-old-$1"; }; }

# survey JOB NAME=BYTES...: makes room, and says which packs this node needs.
survey() {
    local job=$1 pack old bytes=0 free
    shift
    rm -rf .part-* # of a job that was killed
    for pack; do touch -c "${pack%=*}"; done
    # The hour covers a job that has its copy and has not started Python yet.
    while read -r old; do discard "$old"; done < <(find . -mindepth 1 -maxdepth 1 -type d -mmin +60 -printf '%P\n')
    for pack; do
        ! is_whole "${pack%=*}" || continue
        discard "${pack%=*}" || because "the copy in $PWD has changed, and another job is using it"
        echo "hpcflow-needs ${pack%=*}"
        bytes=$((bytes + ${pack#*=}))
    done
    free=$(($(stat --file-system --format='%a*%S' .)))
    ((bytes == 0 || free > bytes + 10 ** 9)) || # Other users need the disk too.
        because "${PWD%/*} has $((free / 10 ** 6)) MB free, and needs $((bytes / 10 ** 6 + 1000)) MB"
    mkdir "$job" 2> /dev/null || [[ -d $job ]] || because "${PWD%/*} is full"
}

# extract PACK FOLDER
extract() {
    mkdir -p "$2" && if command -v zstd > /dev/null; then zstd -dcf "$1"; else cat "$1"; fi |
        tar -xBf - --blocking-factor=2048 --ignore-zeros -C "$2" --no-same-owner --warning=no-timestamp
}

# unpack JOB NAME...: the last name is the environment that the workers enter.
unpack() {
    local job=$1 name root=$PWD
    shift
    for name; do
        if [[ ! -e $name ]]; then # Otherwise it was there already, or another job has just brought it.
            rm -rf ".part-$name"
            {
                extract "$job/$name.pack" ".part-$name" &&
                    (cd ".part-$name" && xargs -0r sed -i "s|@NODE_DISK@|$root|g" < .pack/texts && touch .pack/whole .) &&
                    mv -T ".part-$name" "$name"
            } &> /dev/null || { rm -rf ".part-$name"; because "the environment could not be unpacked in $root"; }
        fi
        rm -f "$job/$name.pack"
    done
    {
        tar -xf "$job/code.pack" -C "$job" --no-same-owner &&
            cp "$job"/runtime/hpcflow/{worker/packing/imports.py,__init__.py}
    } &> /dev/null || because "the code could not be unpacked in $root"
    "$name/bin/python" -I "$name/.pack/check.py" &> /dev/null || because "the copy of Python in $root/$name does not work"
}

forget() { rm -rf "$1"; }

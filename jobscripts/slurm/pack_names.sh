# pack_names ENVIRONMENT...: for each, a name that changes if any file changes, in it or in one before it.
pack_names() {
    local folder name=format-1
    for folder; do
        name=$({
            echo "$name $folder" && stat -L -c '%s %y' "$folder/bin/python" &&
                find "$folder/" \( -name __pycache__ -o -name .lock -o -path '*-packages/tensorflow/include' \) -prune -o \
                    ! -type d -printf '%P %s %T@ %l\n'
        } | LC_ALL=C sort | sha256sum | cut -c 1-12) || return
        echo "$name"
    done
}

# outline ENVIRONMENT...: takes only a few calls, and changes when a package is installed or removed.
outline() {
    local folder
    for folder; do stat -L -c '%n %y' "$folder"/{ready,bin/python,lib/python*/site-packages}; done | sha256sum | cut -c 1-12
}

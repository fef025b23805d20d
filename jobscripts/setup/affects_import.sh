# affects_import MODULE FOLDER: fails only if nothing in the folder can change an import that was checked in the base.
affects_import() {
    local path name
    grep -qsxF "${1%%.*}" "$environment/imports" || return 0
    for path in "$2"/*; do
        name=${path##*/}
        [[ $name != base.pth && $name != mpi.pth && $name != pip && $name != __pycache__ && $name != *.dist-info ]] || continue
        # Python runs a .pth file, and TensorFlow loads what is in tensorflow-plugins.
        [[ $name != *.pth && ${name%%.*} =~ ^[[:alnum:]_]+$ ]] || return 0
        ! grep -qxF "${name%%.*}" "$environment/imports" || return 0
    done
    return 1
}

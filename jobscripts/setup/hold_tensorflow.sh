# A package that needs `tensorflow` must take the job's, even where that is called tensorflow-cpu, and bring no other.
local version
version=$("$extras/bin/python" -m pip list --format=freeze 2> /dev/null | sed -nE 's/^tensorflow([-_][cg]pu)?==//p' | sed -n 1p)
if [[ -n $version ]]; then
    mkdir "$folder/tensorflow-$version.dist-info"
    printf 'Metadata-Version: 2.1\nName: tensorflow\nVersion: %s\n' "$version" > "$folder/tensorflow-$version.dist-info/METADATA"
    echo "tensorflow==$version" >> "$extras/constraints.txt"
fi

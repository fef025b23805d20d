[[ -e sweep.json ]] || fail "this is not the study's folder" "go there, then: bash job.txt"
for point in point_*; do
    (cd "$point" && sbatch job.txt)
done

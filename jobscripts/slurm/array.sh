[[ -n $SLURM_ARRAY_TASK_ID && -e sweep.json ]] || fail "this is a job array" "in the sweep's folder: sbatch job.txt"
export HPCFLOW_ARRAY_TASK=${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID
cd "point_$SLURM_ARRAY_TASK_ID"
exec bash job.txt >> "slurm-$HPCFLOW_ARRAY_TASK.out" 2>&1

# Each instance is one worker, on a machine of its own.
export HPCFLOW_WORKERS=$INSTANCE_COUNT HPCFLOW_RANK=$INSTANCE_ID HPCFLOW_SHARE=$INSTANCE_ID/$INSTANCE_COUNT
mkdir -p "attempt_$n"
rm -f "attempt_$n/first_to_end"

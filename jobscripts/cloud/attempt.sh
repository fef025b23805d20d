# Each start has a folder of its own.
job=$HPCFLOW_JOB n=${HPCFLOW_ATTEMPT_NUMBER:?this is a job for a cloud: start it with hpcflow run}

# Open MPI's daemons are Slurm's tasks here, and would answer its TERM by killing the workers before they have saved.
if env --block-signal=TERM true 2> /dev/null; then
    export OMPI_MCA_orte_launch_agent="env --block-signal=TERM ${OMPI_MCA_orte_launch_agent:-orted}"
    export PRTE_MCA_prte_launch_agent="env --block-signal=TERM ${PRTE_MCA_prte_launch_agent:-prted}"
fi

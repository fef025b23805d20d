"""A throwaway real Slurm on this machine, shaped like a site."""

"""How a run folder gets to its job, and what the job writes gets back."""

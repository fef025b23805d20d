"""`hpcflow map`: each rank takes the next input as it comes free, and has a process of its own do the work."""

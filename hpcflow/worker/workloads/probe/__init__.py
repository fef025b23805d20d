"""Tries each GPU and the network between the workers, for `hpcflow check-cuda --probe`."""

"""TensorBoard over run folders, behind a token."""

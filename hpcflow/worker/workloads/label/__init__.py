"""For `hpcflow map`: labels images with a saved model, and copies each into its label's folder."""

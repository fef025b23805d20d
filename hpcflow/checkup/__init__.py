"""`hpcflow doctor`: tries a site for real, rung by rung, and finds the changes that make it work."""

"""One HTML file about a run, or comparing several."""

"""From what was asked and where, to a Plan."""

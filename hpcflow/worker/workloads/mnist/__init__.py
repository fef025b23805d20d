"""Handwritten digits, by a small CNN or by logistic regression."""

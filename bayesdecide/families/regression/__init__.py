"""Polynomial regression with a conjugate prior."""

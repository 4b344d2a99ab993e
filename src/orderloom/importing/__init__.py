"""Submitting a file of orders."""

"""Erasure: removing a person's values from orders, events and views, for good."""

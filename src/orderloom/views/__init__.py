"""Views: read models that join the events of several services."""

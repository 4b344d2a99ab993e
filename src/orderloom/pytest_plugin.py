"""The pytest fixtures that come with Orderloom."""

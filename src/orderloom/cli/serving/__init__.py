"""The processes of `orderloom serve`: a small parent, and children that have the roles."""

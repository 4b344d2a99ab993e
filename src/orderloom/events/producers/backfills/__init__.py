"""Publishing a source again, whole, and knowing whether the log has it whole."""

"""Which release this code is. A database compares it with the oldest that may work on it."""

RELEASE = "0.3.0"

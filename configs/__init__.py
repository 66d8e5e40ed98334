"""The shipped configs, one file to a system. A key that one does not set has its default."""

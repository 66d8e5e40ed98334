"""The shipped configs, one file a system. `base` holds the keys that they share."""

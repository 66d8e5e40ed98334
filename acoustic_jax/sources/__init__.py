"""The data sources that every task has: recordings on disk, and arrays."""

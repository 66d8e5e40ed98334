"""Convolutions that are written out by hand, because XLA's are slow on a CPU."""

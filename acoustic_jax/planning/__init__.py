"""Compiling a training step for a GPU that need not be present, and reading the program."""

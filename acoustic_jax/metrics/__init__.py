"""Scores, computed on the host from whole splits."""

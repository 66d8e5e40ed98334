"""Acoustic scene classification: one label for each clip."""

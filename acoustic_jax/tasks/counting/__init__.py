"""Counting vehicles by type and direction, from a roadside microphone array."""

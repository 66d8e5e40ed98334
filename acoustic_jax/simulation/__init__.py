"""Simulated roadside recordings."""

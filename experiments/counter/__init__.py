"""Scoring a general counter on real streets and on simulated sites, and shipping it."""

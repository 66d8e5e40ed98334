"""The `acoustic-jax` command."""

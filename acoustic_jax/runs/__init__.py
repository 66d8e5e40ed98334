"""A run on disk: its workdir, checkpoints and logs, and the migration of older formats."""

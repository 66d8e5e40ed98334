"""The one training loop, and its steps, optimisers, checkpoints and logs."""

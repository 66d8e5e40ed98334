"""What studies share: running jobs, estimating their time, and tables over seeds."""

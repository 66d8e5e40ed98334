"""The layouts in which corpora are distributed, one to a file."""

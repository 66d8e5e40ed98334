"""Reading audio and tables, the corpora, their TFDS builders, and the Grain pipeline."""

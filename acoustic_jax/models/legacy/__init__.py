"""Models that no shipped config uses. They are kept so that stored runs still open."""

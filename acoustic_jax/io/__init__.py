"""Reading and writing audio, tables, files, buckets and downloads. Nothing here uses JAX."""

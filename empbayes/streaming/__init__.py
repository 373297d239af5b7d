"""Rows that are never in one memory at once: memory maps, Parquet files and Dask collections."""

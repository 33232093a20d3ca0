"""Designs on the partitions of a Dask frame."""

"""Builds and measurements on a Dask cluster. Most of these modules need the extra `cluster`."""

"""Trials on a Dask cluster. All but the agent and its parcels need the extra `cluster`."""

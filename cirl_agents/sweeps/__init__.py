"""A function run over a grid of settings, on local processes or a Dask cluster."""

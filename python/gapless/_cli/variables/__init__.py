"""HDF5 and netCDF files, variable by variable.

Only `flags` can be imported without h5py, so the commands import the rest when they need it.
"""

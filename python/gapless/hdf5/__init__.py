"""HDF5 and netCDF-4 files, through h5py.

Importing this registers gapless's filter with h5py and, if it is installed, with netCDF4. Other
programs find the filter through HDF5_PLUGIN_PATH.
"""

from gapless.hdf5._creation import create_dataset
from gapless.hdf5._filter import FILTER_ID, Filter
from gapless.hdf5._filter import register as _register
from gapless.hdf5._transfers import read, write

__all__ = ["FILTER_ID", "Filter", "create_dataset", "read", "write"]

_register()

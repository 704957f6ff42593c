// The plug-in that HDF5 loads from HDF5_PLUGIN_PATH. The filter itself is in libgapless.so.

#include "gapless/gapless.h"

// NOLINTBEGIN(readability-identifier-naming): HDF5 looks for these names
extern "C" int H5PLget_plugin_type() { return 0; }  // H5PL_TYPE_FILTER
extern "C" void const* H5PLget_plugin_info() { return gapless_hdf5_filter_class(); }
// NOLINTEND(readability-identifier-naming)

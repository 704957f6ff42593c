// Everything that gapless offers to C++. No public header needs the CUDA toolkit.
#pragma once

#include "gapless/array.hpp"
#include "gapless/compressed_array.hpp"
#include "gapless/context.hpp"
#include "gapless/descriptor.hpp"
#include "gapless/device.hpp"
#include "gapless/error.hpp"
#include "gapless/file.hpp"
#include "gapless/measurement.hpp"
#include "gapless/memory.hpp"

// The whole C++ interface of gapless, none of which needs the CUDA toolkit. It leaves out
// memcpy_async.hpp, which does.
#pragma once

#include "gapless/array.hpp"
#include "gapless/compressed_array.hpp"
#include "gapless/context.hpp"
#include "gapless/copy.hpp"
#include "gapless/descriptor.hpp"
#include "gapless/device.hpp"
#include "gapless/error.hpp"
#include "gapless/file.hpp"
#include "gapless/immediate.hpp"
#include "gapless/measurement.hpp"
#include "gapless/memory.hpp"
#include "gapless/memory_resource.hpp"
#include "gapless/memory_span.hpp"
#include "gapless/pinned_pool.hpp"
#include "gapless/store.hpp"
#include "gapless/threads.hpp"
#include "gapless/trace.hpp"
#include "gapless/version.hpp"

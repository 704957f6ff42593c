// The subcommands. Each reads its flags, prints its tables and returns the exit status.
#pragma once

#include "backend.hpp"
#include "flags.hpp"

namespace fwi {

int check(backend& device, flags& given);
int large(backend& device, flags& given);
int compare(backend& device, flags& given);
int invert(backend& device, flags& given);

}  // namespace fwi

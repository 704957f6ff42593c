// Where an optional library is, if not on the loader's path. Python finds those that pip installed.
#pragma once

#include <filesystem>
#include <initializer_list>
#include <string>

namespace gapless::detail {

void suggest_library(std::filesystem::path const& path);

/// What to load for the first of these file names that can be loaded, or else for the first of all.
/// That is the last suggestion with the name, or the name itself.
[[nodiscard]] std::string find_library(std::initializer_list<std::string> file_names);

}  // namespace gapless::detail

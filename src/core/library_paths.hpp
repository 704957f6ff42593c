// Where an optional library is, if not on the loader's path. Python finds those that pip installed.
#pragma once

#include <filesystem>
#include <initializer_list>
#include <string>

namespace gapless::detail {

void suggest_library(std::filesystem::path const& path);

/// Returns the path of the first of these libraries that can be loaded. If none can, it returns
/// that of the first, so that the caller's error names it. A library's path is the last one that
/// was suggested with its file name, or else that name alone.
[[nodiscard]] std::string find_library(std::initializer_list<std::string> file_names);

}  // namespace gapless::detail

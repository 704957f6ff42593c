#include "core/library_paths.hpp"

#include <map>
#include <mutex>

#include "core/system.hpp"

namespace gapless::detail {
namespace {

std::mutex suggestions_mutex;

std::map<std::string, std::string>& suggestions() {
  static std::map<std::string, std::string> by_file_name;
  return by_file_name;
}

std::string suggested_path(std::string const& file_name) {
  std::scoped_lock const lock{suggestions_mutex};
  return suggestions().try_emplace(file_name, file_name).first->second;
}

}  // namespace

void suggest_library(std::filesystem::path const& path) {
  std::scoped_lock const lock{suggestions_mutex};
  suggestions()[path.filename()] = path;
}

std::string find_library(std::initializer_list<std::string> file_names) {
  for (std::string const& name : file_names) {
    std::string path = suggested_path(name);
    std::string why_not;
    if (load_library(path.c_str(), why_not) != nullptr) return path;
  }
  return suggested_path(*file_names.begin());
}

}  // namespace gapless::detail

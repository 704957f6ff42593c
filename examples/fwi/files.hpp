// 2D models as NumPy files, and writing a set of results.
#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

namespace fwi {

/// Speeds in m/s, in C order (x, depth).
struct section {
  int width = 0;
  int depth = 0;
  std::vector<float> speed{};
};

/// Throws unless the file holds a 2D float32 array in C order, all finite and positive.
[[nodiscard]] section read_npy(std::filesystem::path const& file);

[[nodiscard]] std::string to_npy(section const& model);

/// Contents by name. None takes its name until all have been written in full.
void write_files(std::filesystem::path const& folder,
                 std::map<std::string, std::string> const& files);

}  // namespace fwi

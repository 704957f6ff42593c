// A .npy file of version 1 is a magic string, a 16-bit length, a Python dict that long, and values.
#include "files.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <fstream>
#include <sstream>
#include <stdexcept>
#include <string_view>

namespace fwi {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr std::string_view magic{"\x93NUMPY\x01\x00", 8};
constexpr std::string_view dict_start = "{'descr': '<f4', 'fortran_order': False, 'shape': (";

}  // namespace

section read_npy(std::filesystem::path const& file) {
  auto const require = [&](bool holds, char const* problem) {
    if (!holds) throw std::runtime_error{file.string() + ": " + problem};
  };
  std::ifstream in{file, std::ios::binary};
  require(in.is_open(), "cannot be opened");

  std::string start(magic.size(), '\0');
  std::uint16_t dict_bytes = 0;
  in.read(start.data(), std::ssize(start))
      .read(reinterpret_cast<char*>(&dict_bytes), sizeof dict_bytes);
  std::string dict(dict_bytes, '\0');
  require(in.read(dict.data(), dict_bytes) && start == magic, "is not a .npy file of version 1");
  require(dict.starts_with(dict_start), "must hold float32 in C order");

  section model;
  char comma = 0;
  char bracket = 0;
  std::istringstream{dict.substr(dict_start.size())} >> model.width >> comma >> model.depth >>
      bracket;
  require(comma == ',' && bracket == ')', "must have two axes, (x, depth)");
  require(std::min(model.width, model.depth) >= 16 && std::max(model.width, model.depth) <= 16384,
          "must have from 16 to 16384 cells along each axis");

  model.speed.resize(static_cast<std::size_t>(model.width) * model.depth);
  in.read(reinterpret_cast<char*>(model.speed.data()),
          std::ssize(model.speed) * std::streamsize{sizeof(float)});
  require(in.good(), "is cut short");
  require(std::ranges::all_of(model.speed, [](float v) { return std::isfinite(v) && v > 0; }),
          "holds a speed that is not finite and positive");
  return model;
}

std::string to_npy(section const& model) {
  constexpr std::size_t header_bytes = 128;
  constexpr char dict_bytes = header_bytes - magic.size() - 2;
  std::ostringstream header;
  header << magic << dict_bytes << '\0' << dict_start << model.width << ", " << model.depth
         << "), }";
  std::string bytes = header.str();
  bytes.resize(header_bytes - 1, ' ');
  bytes += '\n';
  bytes.append(reinterpret_cast<char const*>(model.speed.data()),
               model.speed.size() * sizeof(float));
  return bytes;
}

void write_files(std::filesystem::path const& folder,
                 std::map<std::string, std::string> const& files) {
  auto const draft = [&](std::string const& name) { return folder / (name + ".partial"); };
  try {
    for (auto const& [name, contents] : files) {
      std::ofstream out{draft(name), std::ios::binary};
      out << contents;
      out.close();
      if (!out) throw std::runtime_error{"cannot write " + (folder / name).string()};
    }
    for (auto const& file : files) std::filesystem::rename(draft(file.first), folder / file.first);
  } catch (...) {
    std::error_code ignored;
    for (auto const& file : files) std::filesystem::remove(draft(file.first), ignored);
    throw;
  }
}

}  // namespace fwi

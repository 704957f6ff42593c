// A command line of `--name value` pairs. Whatever is wrong with it throws, and names the flag.
#pragma once

#include <cstddef>
#include <gapless/descriptor.hpp>
#include <map>
#include <span>
#include <string>

namespace fwi {

inline constexpr double mib = 1 << 20;

class flags {
 public:
  explicit flags(std::span<char* const> words);

  [[nodiscard]] std::string text(std::string const& name, std::string const& fallback);
  [[nodiscard]] double number(std::string const& name, double fallback, double least, double most);
  [[nodiscard]] int integer(std::string const& name, int fallback, int least, int most);

  /// Given in MiB, and returned in bytes.
  [[nodiscard]] std::size_t memory(std::string const& name, int fallback_mib);

  /// --codec: one that takes a bound.
  [[nodiscard]] gapless::codec codec();

  /// Throws if a flag was given that nobody has asked for.
  void finish() const;

 private:
  std::map<std::string, std::string> unread_;
};

}  // namespace fwi

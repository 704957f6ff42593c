#include "flags.hpp"

#include <cmath>
#include <cstdlib>
#include <sstream>
#include <stdexcept>

namespace fwi {

flags::flags(std::span<char* const> words) {
  for (std::size_t i = 0; i < words.size(); i += 2) {
    std::string const name = words[i];
    if (!name.starts_with('-')) throw std::invalid_argument{"expected a flag, not '" + name + "'"};
    if (i + 1 == words.size() || *words[i + 1] == '\0')
      throw std::invalid_argument{name + " needs a value"};
    unread_[name] = words[i + 1];
  }
}

std::string flags::text(std::string const& name, std::string const& fallback) {
  auto const given = unread_.extract(name);
  return given ? given.mapped() : fallback;
}

double flags::number(std::string const& name, double fallback, double least, double most) {
  std::string const given = text(name, "");
  if (given.empty()) return fallback;
  char* end = nullptr;
  double const value = std::strtod(given.c_str(), &end);
  if (*end == '\0' && value >= least && value <= most) return value;
  std::ostringstream message;
  message << name << " takes a number from " << least << " to " << most << ", not '" << given
          << "'";
  throw std::invalid_argument{message.str()};
}

int flags::integer(std::string const& name, int fallback, int least, int most) {
  double const value = number(name, fallback, least, most);
  if (value != std::floor(value)) throw std::invalid_argument{name + " takes a whole number"};
  return static_cast<int>(value);
}

std::size_t flags::memory(std::string const& name, int fallback_mib) {
  return static_cast<std::size_t>(integer(name, fallback_mib, 1, 1 << 24)) << 20;
}

gapless::codec flags::codec() {
  std::string const name = text("--codec", "cosine");
  auto const named = gapless::codec_named(name);
  if (named && *named != gapless::codec::lossless) return *named;
  throw std::invalid_argument{"--codec is lorenzo, cosine or wavelet, not '" + name + "'"};
}

void flags::finish() const {
  if (!unread_.empty()) {
    throw std::invalid_argument{"unknown flag " + unread_.begin()->first + "; see fwi --help"};
  }
}

}  // namespace fwi

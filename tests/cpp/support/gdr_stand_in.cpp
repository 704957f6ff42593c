// A stand-in for libgdrapi, which enforces its documented rules and aborts if one is broken.
//
// A mapping is address space that cannot be touched, so only the library's own copies reach the
// memory behind it. They call `stand_in_move`, which a test on a GPU replaces.

#include <sys/mman.h>

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>

namespace {

constexpr std::size_t page_bytes = 65536;

struct handle {
  unsigned long number;
};

struct pin {
  std::uintptr_t start;
  std::size_t bytes;
  char* mapping = nullptr;
  bool is_freed = false;
};

std::mutex mutex;
std::map<unsigned long, pin> pins;
unsigned long pins_made = 0;
std::uintptr_t refused_page = 0;

void require(bool holds, char const* rule) {
  if (holds) return;
  std::fprintf(stderr, "GDRCopy's rule was broken: %s\n", rule);
  std::abort();
}

pin& pin_of(handle which) {
  require(pins.contains(which.number), "a handle is used only while it is pinned");
  return pins.at(which.number);
}

void* behind(handle which, void const* mapped, std::size_t bytes) {
  std::scoped_lock const lock{mutex};
  pin const& own = pin_of(which);
  auto const offset = static_cast<std::size_t>(static_cast<char const*>(mapped) - own.mapping);
  require(own.mapping != nullptr && offset < own.bytes && bytes <= own.bytes - offset,
          "a copy lies in its mapping");
  require(!own.is_freed, "a mapping is not used after its memory is freed");
  return reinterpret_cast<void*>(own.start + offset);  // NOLINT(performance-no-int-to-ptr)
}

}  // namespace

extern "C" {

void* (*stand_in_move)(void*, void const*, std::size_t) = std::memcpy;

/// The pins that are held now, and those ever made.
void stand_in_count(std::size_t* held, std::size_t* made) {
  std::scoped_lock const lock{mutex};
  *held = pins.size();
  *made = pins_made;
}

void stand_in_refuse(void const* page) { refused_page = reinterpret_cast<std::uintptr_t>(page); }

void stand_in_free(void const* memory, std::size_t bytes) {
  std::scoped_lock const lock{mutex};
  for (auto& [_, own] : pins)
    own.is_freed |= own.start - reinterpret_cast<std::uintptr_t>(memory) < bytes;
}

void* gdr_open() { return &pins; }

int gdr_pin_buffer(void* session, unsigned long start, std::size_t bytes, std::uint64_t /*token*/,
                   std::uint32_t /*space*/, handle* made) {
  std::scoped_lock const lock{mutex};
  require(session == &pins && bytes != 0, "a pin has a session and a size");
  for (auto const& [_, other] : pins) {
    require(other.is_freed || start >= other.start + other.bytes || other.start >= start + bytes,
            "a page is pinned once");
  }
  if (start == refused_page) return 22;
  pins[made->number = ++pins_made] = {start, bytes};
  return 0;
}

int gdr_map(void* /*session*/, handle which, void** mapping, std::size_t bytes) {
  std::scoped_lock const lock{mutex};
  pin& own = pin_of(which);
  require(own.start % page_bytes == 0 && bytes == own.bytes,
          "a mapping is of whole, aligned pages");
  require(own.mapping == nullptr, "a pin is mapped once");
  *mapping = own.mapping =
      static_cast<char*>(mmap(nullptr, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  return 0;
}

int gdr_unmap(void* /*session*/, handle which, void* mapping, std::size_t bytes) {
  std::scoped_lock const lock{mutex};
  pin& own = pin_of(which);
  require(mapping == own.mapping && bytes == own.bytes, "a mapping is undone whole");
  own.mapping = nullptr;
  return munmap(mapping, bytes);
}

int gdr_unpin_buffer(void* /*session*/, handle which) {
  std::scoped_lock const lock{mutex};
  require(pin_of(which).mapping == nullptr, "a pin is unmapped before it is undone");
  pins.erase(which.number);
  return 0;
}

int gdr_copy_to_mapping(handle which, void* mapped, void const* from, std::size_t bytes) {
  stand_in_move(behind(which, mapped, bytes), from, bytes);
  return 0;
}

int gdr_copy_from_mapping(handle which, void* to, void const* mapped, std::size_t bytes) {
  stand_in_move(to, behind(which, mapped, bytes), bytes);
  return 0;
}

}  // extern "C"

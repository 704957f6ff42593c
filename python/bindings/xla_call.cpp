#include "xla_call.hpp"

#include "core/driver.hpp"
#include "core/fail.hpp"

namespace gapless::python::xla {

/// Most of XLA's structs start with their size and a list of extensions. A minor version may add
/// members at a struct's end, but moves none, so each struct here stops at the last that we use.
struct sized {
  std::size_t size;
  struct extension* extensions;
};

struct api_version {
  sized head;
  int major;
  int minor;
};

/// The only extension of a call frame is the one that asks for the handler's metadata.
struct extension {
  static constexpr int asks_for_metadata = 1;

  std::size_t size;
  int kind;
  extension* next;
  struct {
    std::size_t size;
    api_version version;
    std::uint32_t traits;
  }* metadata;
};

struct error_request {
  sized head;
  char const* message;
  int status;
};

struct stream_request {
  sized head;
  void* context;
  CUstream_st* stream;
};

struct function_table {
  sized head;
  api_version version;
  void const* internal;
  void* (*create_error)(error_request*);
  void* unused[3];
  void* (*get_stream)(stream_request*);
};

struct xla_buffer {
  sized head;
  int type;
  std::byte* data;
  std::int64_t rank;
  std::int64_t const* extents;
};

struct buffer_list {
  sized head;
  std::int64_t count;
  int const* kinds;
  xla_buffer const* const* items;

  [[nodiscard]] operand at(std::size_t index) const {
    if (index >= static_cast<std::size_t>(count))
      detail::fail(errc::invalid_argument, "XLA passed only ", count, " buffers");
    xla_buffer const& item = *items[index];
    return {item.data, {item.extents, static_cast<std::size_t>(item.rank)}};
  }
};

struct text_attribute {
  char const* letters;
  std::size_t count;

  [[nodiscard]] std::string_view view() const { return {letters, count}; }
};

struct scalar_attribute {
  int type;
  std::int64_t const* value;
};

struct array_attribute {
  int type;
  std::size_t count;
  std::uint64_t const* values;
};

struct call_frame {
  sized head;
  function_table const* functions;
  void* context;
  int stage;
  buffer_list inputs;
  buffer_list outputs;
  struct {
    sized head;
    std::int64_t count;
    int const* kinds;
    text_attribute const* const* names;
    void const* const* values;
  } attributes;
};

namespace {

/// XLA refuses a minor version that is over a year old. We use nothing that one can change, so we
/// give XLA's own. It still refuses us if its major version has changed.
void state_version(call_frame& frame) {
  int const minor = frame.functions == nullptr ? 1 : frame.functions->version.minor;
  auto& metadata = *frame.head.extensions->metadata;
  metadata.version = {{sizeof(api_version), nullptr}, 0, minor};
  metadata.traits = 0;  // XLA must not record the call in a CUDA graph, which a store forbids
}

void* error_for(call_frame const& frame, std::exception const& problem) noexcept {
  constexpr int failed_precondition = 9;
  error_request request{{sizeof request, nullptr}, problem.what(), failed_precondition};
  return frame.functions->create_error(&request);
}

}  // namespace

device call::device() const {
  return is_on_gpu_ ? device::cuda(detail::current_gpu()) : device::cpu();
}

stream_ref call::stream() const {
  stream_request request{{sizeof request, nullptr}, frame_.context, nullptr};
  if (is_on_gpu_ && frame_.functions->get_stream(&request) != nullptr)
    detail::fail(errc::cuda, "XLA has no stream for this call");
  return request.stream;
}

operand call::input(std::size_t index) const { return frame_.inputs.at(index); }
operand call::output(std::size_t index) const { return frame_.outputs.at(index); }

void const* call::attribute(std::string_view name) const {
  for (std::int64_t i = 0; i < frame_.attributes.count; ++i) {
    if (frame_.attributes.names[i]->view() == name) return frame_.attributes.values[i];
  }
  return nullptr;
}

std::optional<std::int64_t> call::number(std::string_view name) const {
  auto const* const found = static_cast<scalar_attribute const*>(attribute(name));
  return found == nullptr ? std::nullopt : std::optional{*found->value};
}

std::optional<std::string_view> call::text(std::string_view name) const {
  auto const* const found = static_cast<text_attribute const*>(attribute(name));
  return found == nullptr ? std::nullopt : std::optional{found->view()};
}

std::span<std::uint64_t const> call::words(std::string_view name) const {
  auto const* const found = static_cast<array_attribute const*>(attribute(name));
  return found == nullptr ? std::span<std::uint64_t const>{}
                          : std::span{found->values, found->count};
}

void* handle(call_frame& frame, body& work, bool is_on_gpu) noexcept {
  try {
    extension const* const asked = frame.head.extensions;
    if (asked != nullptr && asked->kind == extension::asks_for_metadata) {
      state_version(frame);
    } else {
      work(call{frame, is_on_gpu});
    }
    return nullptr;
  } catch (std::exception const& problem) {
    return error_for(frame, problem);
  }
}

}  // namespace gapless::python::xla

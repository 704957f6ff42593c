// One test body for every back end: a context, a stream, and memory on that device.
#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstring>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "gapless/gapless.hpp"
#include "support/samples.hpp"

namespace gapless::test {

inline constexpr std::size_t mib = 1 << 20;

/// Memory on a device, between two fences that `read` checks.
class fenced {
 public:
  fenced(context const& where, stream_ref stream, bytes const& content, std::size_t misalignment);

  [[nodiscard]] std::span<std::byte> span() const { return inside_; }

  /// As an array of uint8.
  [[nodiscard]] mutable_array_view view() const {
    return {inside_.data(), dtype::uint8, {inside_.size()}};
  }

  /// These wait for the stream.
  void write(bytes const& content) const;
  [[nodiscard]] bytes read() const;

 private:
  stream_ref stream_;
  buffer memory_;
  std::span<std::byte> inside_;
};

/// A non-blocking stream on a GPU; nothing on the CPU.
class owned_stream {
 public:
  explicit owned_stream(device where);
  [[nodiscard]] stream_ref get() const { return stream_.get(); }

 private:
  std::shared_ptr<CUstream_st> stream_;
};

/// Skips the test if its device is missing, or fails it if GAPLESS_REQUIRE_GPU is set.
class OnDevice : public testing::Test {
 protected:
  void set_up_on(device where);

  /// Skips or fails in the same way if the device is a GPU and nvCOMP is missing.
  void need_nvcomp() const;

  [[nodiscard]] context const& ctx() const { return *context_; }
  [[nodiscard]] stream_ref stream() const { return stream_->get(); }

  [[nodiscard]] fenced put(bytes const& content, std::size_t misalignment = 0) const {
    return {ctx(), stream(), content, misalignment};
  }
  [[nodiscard]] fenced garbage(std::size_t size, std::size_t misalignment = 0) const {
    return put(bytes(size, std::byte{0xCD}), misalignment);
  }

  /// The values of a frame of uint8.
  [[nodiscard]] bytes decoded(compressed_array const& frame) const;

  /// The cause of what `call` or its work on the stream throws, or `errc::ok`.
  [[nodiscard]] errc verdict(std::function<void()> const& call) const;

 private:
  std::unique_ptr<owned_stream> stream_;
  std::unique_ptr<context> context_;
};

class OnEveryDevice : public OnDevice, public testing::WithParamInterface<bool> {
 protected:
  void SetUp() override { set_up_on(GetParam() ? device::cuda() : device::cpu()); }
};

class OnGpu : public OnDevice {
 protected:
  void SetUp() override { set_up_on(device::cuda()); }
};

#define GAPLESS_ON_EVERY_DEVICE(suite)               \
  INSTANTIATE_TEST_SUITE_P(, suite, testing::Bool(), \
                           [](auto const& test) { return test.param ? "gpu" : "cpu"; })

/// How long a test goes on: `usual`, or the number in that environment variable.
[[nodiscard]] std::uint64_t effort(char const* variable, std::uint64_t usual);

[[nodiscard]] inline descriptor of_bytes(std::size_t size) { return {dtype::uint8, {size}}; }

/// The frame that one CPU thread writes for these bytes: what every back end must match.
[[nodiscard]] bytes reference_frame(bytes const& data);

/// Unlike ==, says where the first difference is and does not print megabytes.
[[nodiscard]] testing::AssertionResult same_bytes(bytes const& actual, bytes const& expected);

/// Matches a callable that throws gapless::error with this cause and these words.
[[nodiscard]] inline auto Fails(errc code, std::string const& words = "") {
  return testing::Throws<error>(testing::AllOf(
      testing::Property(&error::code, code),
      testing::ResultOf([](error const& thrown) { return std::string{thrown.what()}; },
                        testing::HasSubstr(words))));
}

}  // namespace gapless::test

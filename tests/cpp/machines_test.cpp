// Machines that differ from the one at hand. `make test` also runs the GPU suites with each
// capability switched off.

#include <cstdlib>
#include <thread>

#include "api/reach.hpp"
#include "codec/zstd_lz4/nvcomp.hpp"
#include "copy/routes.hpp"
#include "core/driver.hpp"
#include "core/library_paths.hpp"
#include "support/rig.hpp"
#include "support/stand_in.hpp"

#if GAPLESS_WITH_CUDA
#include "core/driver_api.hpp"
#include "support/no_stall.hpp"
#endif

namespace gapless::test {
namespace {

using detail::gpu_capabilities;

TEST(Machines, CapabilitiesAreSwitchedOffByName) {
  gpu_capabilities const left = detail::without({}, "memory_pools,default_device");
  EXPECT_FALSE(left.memory_pools || left.default_device);
  EXPECT_TRUE(left.registered_host_pointers && left.pageable_access);
  EXPECT_THAT([] { return detail::without({}, "pools"); },
              Fails(errc::invalid_argument, "'pools'"));
}

TEST(Machines, UnderWsl2RegisteredMemoryReachesNoKernelAndNoBatchCall) {
  gpu_capabilities const wsl2{.registered_host_pointers = false};
  auto const require = [&](bool is_device_address) {
    detail::require_in_reach({memory_kind::pinned, 0, is_device_address}, "out", 0, wsl2);
  };
  EXPECT_THAT([&] { require(false); }, Fails(errc::invalid_argument, "cudaHostRegister"));
  EXPECT_NO_THROW(require(true));
  for (route const way : {route::gather, route::batch}) {
    EXPECT_NE(detail::why_not(way, {.from = memory_kind::pinned}, wsl2), nullptr);
    EXPECT_EQ(detail::why_not(way, {.from = memory_kind::pinned}, {}), nullptr);
    EXPECT_EQ(detail::why_not(way, {}, wsl2), nullptr);
  }
}

TEST(Machines, MemoryOutOfAGpusReachIsNamed) {
  auto const require = [](memory_kind kind, gpu_capabilities const& gpu) {
    detail::require_in_reach({kind, 0, true}, "out", 1, gpu);
  };
  EXPECT_THAT([&] { require(memory_kind::device, {}); },
              Fails(errc::invalid_argument, "is on cuda:0, but this context runs on cuda:1"));
  EXPECT_THAT([&] { require(memory_kind::pageable, {.pageable_access = false}); },
              Fails(errc::invalid_argument, "pageable"));
  EXPECT_NO_THROW(require(memory_kind::pageable, {}));
}

TEST(Machines, AnOptionalLibraryIsTheFirstOfItsNamesThatLoads) {
  std::string const stand_in = beside_the_tests("libnvcomp_stand_in.so");
  EXPECT_EQ(detail::find_library({"libabsent.so.2", "libabsent.so.1"}), "libabsent.so.2");
  detail::suggest_library(stand_in);
  EXPECT_EQ(detail::find_library({"libabsent.so.2", "libnvcomp_stand_in.so", "libm.so.6"}),
            stand_in);
  EXPECT_EQ(detail::find_library({"libm.so.6", "libnvcomp_stand_in.so"}), "libm.so.6");
}

/// nvCOMP is loaded once in a process, so this needs one of its own.
TEST(MachinesDeathTest, NvcompIsAskedToDecodeWithKernelsAndNotWithBlackwellsEngine) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  auto const decode_with_stand_in = [] {
    setenv("GAPLESS_NVCOMP", beside_the_tests("libnvcomp_stand_in.so").c_str(), 1);
    for (codec const method : {codec::lz4, codec::zstd})
      detail::zstd_lz4::nvcomp::of(method).decompress({}, {}, {});
    std::_Exit(0);
  };
  EXPECT_EXIT(decode_with_stand_in(), testing::ExitedWithCode(0), "");
}

#if GAPLESS_WITH_CUDA
using MachinesGpu = OnGpu;

TEST_F(MachinesGpu, OnlyTheFirstGpuIsTheDefaultAndEveryGpuMayUseBulkCopies) {
  char const* const lacking = std::getenv("GAPLESS_WITHOUT");
  gpu_capabilities const allowed = detail::without({}, lacking == nullptr ? "" : lacking);
  for (int ordinal = 0; ordinal < gpu_count(); ++ordinal) {
    gpu_capabilities const& found = detail::capabilities_of(ordinal);
    EXPECT_EQ(found.default_device, allowed.default_device && ordinal == 0);
    EXPECT_EQ(found.bulk_copies, allowed.bulk_copies);
  }
}

TEST_F(MachinesGpu, AStreamsGpuIsFoundWithNoContextAndDuringACapture) {
  std::jthread{[&] { EXPECT_EQ(detail::gpu_of_created(stream()), 0); }}.join();
  EXPECT_NO_THROW(
      captured_graph(stream(), [&] { EXPECT_EQ(detail::gpu_of_created(stream()), 0); }));
}

/// A runtime call on a thread with no context makes one on GPU 0. With `default_device` switched
/// off, gapless treats this GPU as any other, and so each of its threads starts every call that
/// way.
TEST_F(MachinesGpu, NoThreadCallsTheRuntimeWithoutAContext) {
  bytes const data = sample("noise", 20 * mib);
  fenced const input = put(data);
  fenced const out = garbage(data.size());
  bytes back(data.size());
  CUcontext left_current = nullptr;
  auto const rank = [&] {
    context const gpu{device::cuda()};
    compressed_array const frame = gpu.compact(gpu.compress(input.view(), {}, stream()), stream());
    gpu.decompress(gpu.from_bytes(frame.to_bytes(), stream()), out.view(), stream());
    store parked{device::cuda(), {.gpu_bytes = 4 * mib, .host_bytes = 64 * mib}};
    parked.put(0, out.view(), stream());
    parked.flush();
    parked.take(0, out.view(), stream());
    pinned_pool pool{mib};
    pool.deallocate(pool.allocate(100), 100, stream());
    mailbox const box{8};
    copy(back, out.span(), stream()).wait();
    read_now({back.data(), 8}, out.span().first(8));
    gpu.check(stream());
  };
  call_record const seen = watch(stream(), [&] {
    std::jthread{[&] {
      rank();
      detail::driver_api::get().get_context(&left_current);
    }}.join();
  });
  EXPECT_THAT(seen.calls_without_context, testing::IsEmpty());
  EXPECT_THAT(
      watch(stream(), [] { std::jthread{cudaDeviceSynchronize}.join(); }).calls_without_context,
      testing::ElementsAre("cudaDeviceSynchronize"));
  EXPECT_EQ(left_current != nullptr, detail::capabilities_of(0).default_device);
  EXPECT_TRUE(same_bytes(back, data));
}

TEST_F(MachinesGpu, APinnedPoolIsInReachOfKernelsAndCopies) {
  auto const pool = std::make_shared<pinned_pool>(64 * mib);
  context const in_pool{device::cuda(), {.allocator = pool}};
  bytes const data = sample("mixture", 30 * tile);
  fenced const input{in_pool, stream(), data, 0};
  EXPECT_TRUE(same_bytes(decoded(in_pool.compress(input.view(), {}, stream())), data));

  fenced const out = garbage(data.size());
  std::vector<memory_span> to;
  std::vector<const_memory_span> from;
  for (std::size_t at = 0; at < data.size(); at += tile) {
    to.emplace_back(out.span().subspan(at, tile));
    from.emplace_back(input.span().subspan(at, tile));
  }
  trace const seen;
  copy_many(to, from, stream());
  EXPECT_EQ(seen.events().back().route,
            detail::capabilities_of(0).registered_host_pointers ? "gather" : "engine");
  EXPECT_TRUE(same_bytes(out.read(), data));
}
#endif

}  // namespace
}  // namespace gapless::test

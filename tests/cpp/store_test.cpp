// The store against a plain map, and each way in which it could lose an array.

#include <sys/resource.h>
#include <sys/stat.h>

#include <atomic>
#include <csignal>
#include <fstream>
#include <map>
#include <thread>

#include "core/system.hpp"
#include "simt/portable.hpp"
#include "store/tiers.hpp"
#include "support/failing_new.hpp"
#include "support/fields.hpp"

#if GAPLESS_WITH_CUDA
#include "support/stall_watch.hpp"
#include "support/stream_gate.hpp"
#endif

namespace gapless::test {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t kib = 1 << 10;

/// While it lives, every write to a file fails after a few bytes, as on a full disk.
class full_disk {
 public:
  full_disk() {
    std::signal(SIGXFSZ, SIG_IGN);
    getrlimit(RLIMIT_FSIZE, &before_);
    rlimit const tiny{100, before_.rlim_max};
    setrlimit(RLIMIT_FSIZE, &tiny);
  }
  full_disk(full_disk const&) = delete;
  full_disk& operator=(full_disk const&) = delete;
  ~full_disk() { setrlimit(RLIMIT_FSIZE, &before_); }

 private:
  rlimit before_{};
};

void flip_a_bit(fs::path const& file, std::streamoff at) {
  std::fstream stream{file, std::ios::in | std::ios::out | std::ios::binary};
  auto const byte = static_cast<char>(stream.seekg(at).get() ^ 1);
  stream.seekp(at).put(byte);
}

class Store : public OnEveryDevice {
 protected:
  void TearDown() override { fs::remove_all(folder); }

  /// 1 MiB on the store's own device, of which 608 KiB hold settled frames.
  [[nodiscard]] store_options tiny(std::size_t more_host, std::size_t disk) const {
    return {.gpu_bytes = mib,
            .host_bytes = (GetParam() ? 0 : mib) + more_host,
            .disk_folder = folder,
            .disk_bytes = disk};
  }

  static bytes noise(std::int64_t key) { return sample("noise", 100 * kib, key + 1); }
  void put_noise(store& in, std::int64_t key) const {
    in.put(key, put(noise(key)).view(), stream());
  }

  [[nodiscard]] bytes read(store& from, store_key const& key, bool removes = false) const {
    descriptor const desc = from.describe(key);
    fenced const out = garbage(array_bytes(desc));
    mutable_array_view const view{out.span().data(), desc.dtype, desc.shape};
    removes ? from.take(key, view, stream()) : from.read(key, view, stream());
    return out.read();
  }

  [[nodiscard]] std::vector<fs::path> spill_files() const {
    std::vector<fs::path> files;
    for (auto const& found : fs::recursive_directory_iterator{folder}) {
      if (found.is_regular_file()) files.push_back(found);
    }
    return files;
  }

  /// Random calls on keys of this thread's own, each checked against a map.
  void play(store& shared, store_options const& limits, std::uint64_t seed, int calls) const {
    owned_stream const streams[] = {owned_stream{ctx().device()}, owned_stream{ctx().device()}};
    std::mt19937_64 random{seed};
    std::map<store_key, field> model;
    for (int call = 0; call < calls && !HasFailure(); ++call) {
      stream_ref const on = streams[random() % 2].get();
      auto const number = static_cast<std::int64_t>(100 * seed + random() % 12);
      store_key const key =
          random() % 2 == 0 ? store_key{number} : store_key{std::to_string(number)};
      auto const action = random() % 20;
      if (action < 9) {
        field made = random() % 2 == 0 ? random_field(random)
                                       : make_field("rough",
                                                    {dtype::float32,
                                                     {17, 40 + random() % 90, 33},
                                                     {bounded_codecs[1 + random() % 2], {}, 1e-5}},
                                                    random() % 99);
        if (action < 4) made.desc.options = {};
        fenced const input{ctx(), on, made.values, 0};
        try {
          shared.put(key, made.in(input), action < 2 ? store_codec{} : made.desc.options, on);
          model.insert_or_assign(key, made);
        } catch (error const& problem) {
          ASSERT_EQ(problem.code(), errc::over_budget) << problem.what();
        }
      } else if (!model.contains(key)) {
        ASSERT_THAT([&] { shared.erase(key); }, Fails(errc::missing_key));
      } else if (action < 16) {
        field const original = model.at(key);
        fenced const out{ctx(), on, bytes(original.values.size()), 0};
        action < 14 ? shared.read(key, original.in(out), on)
                    : shared.take(key, original.in(out), on);
        ASSERT_TRUE(keeps_its_bound(original, out.read()));
        if (action >= 14) model.erase(key);
      } else if (action == 16) {
        shared.erase(key);
        model.erase(key);
      } else if (action == 17) {
        shared.prefetch(key);
      } else if (action == 18) {
        shared.plan(static_cast<read_order>(random() % 3));
      } else {
        shared.plan(std::vector{key, store_key{number + 1}, key, store_key{number - 1}});
      }
      store_stats const now = shared.stats();
      ASSERT_TRUE(now.gpu_bytes <= limits.gpu_bytes && now.host_bytes <= limits.host_bytes &&
                  now.disk_bytes <= limits.disk_bytes);
    }
    for (auto const& [key, original] : model) {
      fenced const out{ctx(), streams[0].get(), bytes(original.values.size()), 0};
      shared.take(key, original.in(out), streams[0].get());
      ASSERT_TRUE(keeps_its_bound(original, out.read()));
    }
  }

  fs::path folder = detail::make_private_folder(fs::temp_directory_path());
};
GAPLESS_ON_EVERY_DEVICE(Store);

TEST_P(Store, ThreadsOfRandomCallsMatchAMapUnderTinyBudgetsAndAFailingDisk) {
  store_options const limits = tiny(300 * kib, mib);
  store shared{ctx().device(), limits};
  for (std::uint64_t round = 0; round < 3; ++round) {
    std::optional<full_disk> fault;
    if (round == 1) fault.emplace();
    std::vector<std::jthread> threads;
    threads.reserve(3);
    for (std::uint64_t t = 1; t <= 3; ++t)
      threads.emplace_back([&, t] { play(shared, limits, 3 * round + t, 250); });
  }
  EXPECT_THAT([&] { shared.flush(); }, Fails(errc::io, "could not spill"));
  store_stats const end = shared.stats();
  EXPECT_EQ(end.arrays + end.gpu_bytes + end.host_bytes + end.disk_bytes, 0);
  EXPECT_GT(end.misses, 10);
  EXPECT_THAT(spill_files(), testing::IsEmpty());
}

TEST_P(Store, AFullStoreRefusesAPutAndKeepsAllThatItHad) {
  store parked{ctx().device(), tiny(300 * kib, 500 * kib)};
  std::int64_t accepted = 0;
  auto const fill = [&] {
    for (; accepted < 100; ++accepted) put_noise(parked, accepted);
  };
  EXPECT_THAT(fill, Fails(errc::over_budget, "the store is full"));
  EXPECT_GE(accepted, 13);
  EXPECT_THAT([&] { parked.put(0, put(sample("noise", mib)).view(), stream()); },
              Fails(errc::over_budget));
  EXPECT_EQ(parked.stats().arrays, accepted);
  for (std::int64_t key = 0; key < accepted; ++key)
    EXPECT_TRUE(same_bytes(read(parked, key), noise(key)));
  parked.clear();
  EXPECT_NO_THROW(parked.put(0, put(sample("noise", mib)).view(), stream()));
}

TEST_P(Store, AFullStoreOfMixedSizesSettlesUnderAPlan) {
  for (std::uint64_t seed = 0; seed < 20; ++seed) {
    std::mt19937_64 random{seed};
    store parked{ctx().device(), tiny(100 * kib, 100 * kib)};
    parked.plan(read_order::reverse);
    auto const fill = [&] {
      for (std::int64_t key = 0; key < 1000; ++key) {
        parked.put(key, garbage(random() % 2 == 0 ? 60 * kib : 1 + random() % (20 * kib)).view(),
                   store_codec{}, stream());
      }
    };
    EXPECT_THAT(fill, Fails(errc::over_budget));
    parked.plan(read_order::reverse);
    parked.flush();
  }
}

TEST_P(Store, AFailedWriteKeepsTheFrameAndSaysSo) {
  store parked{ctx().device(), tiny(0, 10 * mib)};
  std::int64_t accepted = 0;
  {
    full_disk const fault;
    auto const fill = [&] {
      for (; accepted < 100; ++accepted) put_noise(parked, accepted);
    };
    EXPECT_THAT(fill, Fails(errc::over_budget, "File too large"));
    EXPECT_THAT([&] { parked.flush(); }, Fails(errc::io));
  }
  for (; accepted < 20; ++accepted) put_noise(parked, accepted);
  for (std::int64_t key = 0; key < 20; ++key)
    EXPECT_TRUE(same_bytes(read(parked, key), noise(key)));
  EXPECT_GT(parked.stats().disk_errors, 0);
}

TEST_P(Store, ADamagedSpillFileIsAnErrorForItsKeyAloneAndSpillsArePrivate) {
  {
    store parked{ctx().device(), tiny(0, 10 * mib)};
    for (std::int64_t key = 0; key < 20; ++key) put_noise(parked, key);
    parked.flush();
    fs::path const victim = spill_files().at(0);
    EXPECT_EQ(fs::status(victim).permissions(), fs::perms::owner_read | fs::perms::owner_write);
    EXPECT_EQ(fs::status(victim.parent_path()).permissions(), fs::perms::owner_all);
    flip_a_bit(victim, 77);
    parked.plan(read_order::reverse);
    int damaged = 0;
    for (std::int64_t key = 20; key-- > 0;) {
      errc const found =
          verdict([&] { EXPECT_TRUE(same_bytes(read(parked, key, true), noise(key))); });
      damaged += found == errc::checksum_mismatch ? 1 : 0;
    }
    EXPECT_EQ(damaged, 1);
    EXPECT_EQ(parked.stats().arrays, 1);
  }
  EXPECT_TRUE(fs::is_empty(folder));
}

TEST_P(Store, SpillFilesOfAnySizesStayWithinTheDiskBudgetAndReuseTheirHoles) {
  auto const bytes_on_disk = [&] {
    std::size_t sum = 0;
    for (fs::path const& file : spill_files()) {
      struct stat facts{};
      stat(file.c_str(), &facts);
      sum += 512 * static_cast<std::size_t>(facts.st_blocks);
    }
    return sum;
  };
  for (std::size_t const size : {100, 5000, 66'000}) {
    store parked{ctx().device(), tiny(0, 2 * mib)};
    auto const value = [&](std::int64_t key) { return sample("noise", size, key + 1); };
    std::int64_t accepted = 0;
    auto const fill = [&] {
      for (; accepted < 100'000; ++accepted)
        parked.put(accepted, put(value(accepted)).view(), stream());
    };
    for (int round = 0; round < 2; ++round) {
      EXPECT_THAT(fill, Fails(errc::over_budget, "the store is full"));
      EXPECT_LE(bytes_on_disk(), 2 * mib + 16 * kib);  // the file system has its own tables
      EXPECT_GT(parked.stats().disk_bytes, 18 * mib / 10);
      for (std::int64_t key = round; key < accepted; key += 2) {
        if (key % 7 == 0) {
          ASSERT_TRUE(same_bytes(read(parked, key), value(key)));
        }
        if (key % 3 != 0) parked.erase(key);
      }
    }
    parked.clear();
    parked.flush();
    EXPECT_THAT(spill_files(), testing::IsEmpty());
  }
}

TEST_P(Store, ErasingSmallFramesMakesRoomOnDiskForLargeOnes) {
  std::ofstream{folder / "probe"} << std::string(8192, 'x');
  if (!detail::punch_hole(folder / "probe", 0, 4096)) GTEST_SKIP() << "the folder takes no holes";
  store parked{ctx().device(), tiny(0, 4 * mib)};
  auto const small = [](std::int64_t key) { return sample("noise", 4000, key + 1); };
  for (std::int64_t key = 0; key < 1000; ++key) parked.put(key, put(small(key)).view(), stream());
  parked.flush();
  for (std::int64_t key = 0; key < 1000; ++key) {
    if (key % 100 != 0) parked.erase(key);
  }
  for (std::int64_t key = 1000; key < 1040; ++key) put_noise(parked, key);
  for (std::int64_t key = 0; key < 1000; key += 100)
    EXPECT_TRUE(same_bytes(read(parked, key), small(key)));
}

TEST_P(Store, OfManyThreadsThatTakeAnArrayOneGetsIt) {
  store parked{ctx().device(), tiny(0, 10 * mib)};
  for (std::int64_t key = 0; key < 40; ++key) put_noise(parked, key);
  std::atomic<int> taken{0};
  auto const take_all = [&] {
    fenced const out = garbage(100 * kib);
    for (std::int64_t key = 0; key < 40; ++key) {
      errc const found = verdict([&] { parked.take(key, out.view(), stream()); });
      EXPECT_TRUE(found == errc::ok ? out.read() == noise(key) : found == errc::missing_key);
      taken += found == errc::ok ? 1 : 0;
    }
  };
  {
    std::jthread const threads[] = {std::jthread{take_all}, std::jthread{take_all},
                                    std::jthread{take_all}};
  }
  EXPECT_EQ(taken, 40);
}

TEST_P(Store, TheHeapMayRunOutAtAnyAllocationAndNothingIsLost) {
  bytes const values[] = {sample("noise", 90 * kib, 1), sample("noise", 90 * kib, 2)};
  fenced const arrays[] = {put(values[0]), put(values[1])};
  for (auto const threads : {failing_new::on::other_threads, failing_new::on::this_thread}) {
    store parked{ctx().device(), tiny(100 * kib, 10 * mib)};
    std::array<int, 12> held{};
    for (int key = 0; key < 12; ++key) parked.put(key, arrays[0].view(), stream());
    int failed_rounds = 0;
    for (int round = 0; round < 240; ++round) {
      int const key = round % 12;
      try {
        failing_new const fault{threads, round / 2, round % 2 == 0 ? 1 : 1000};
        parked.put(key, arrays[1 - held[key]].view(), stream());
        held[key] = 1 - held[key];
        parked.prefetch((key + 5) % 12);
        parked.flush();
      } catch (std::bad_alloc const&) {  // NOLINT(bugprone-empty-catch)
      } catch (error const& problem) {
        ASSERT_EQ(problem.code(), errc::out_of_memory) << problem.what();
      }
      failed_rounds += failing_new::has_failed() ? 1 : 0;
      ASSERT_TRUE(same_bytes(read(parked, key), values[held[key]])) << round;
    }
    EXPECT_GT(failed_rounds, 20);
    parked.persist(folder / "kept");
    for (int key = 0; key < 12; ++key)
      EXPECT_TRUE(same_bytes(read(parked, key, true), values[held[key]]));
    parked.flush();
    fs::remove_all(folder / "kept");
    EXPECT_THAT(spill_files(), testing::IsEmpty());
  }
}

TEST(PinnedTier, AFailureToPinIsTracedAndDoesNotLast) {
  detail::pinned_area tier{256 * mib, false};
  trace const seen;
  rlimit before{};
  getrlimit(RLIMIT_AS, &before);
  rlimit const none{0, before.rlim_max};
  setrlimit(RLIMIT_AS, &none);
  detail::allocation_ptr room = tier.allocate(mib);
  setrlimit(RLIMIT_AS, &before);
  EXPECT_EQ(room, nullptr);
  EXPECT_THAT(seen.summary(), testing::HasSubstr("refused to pin"));
  for (int tries = 0; tries < 200 && (room = tier.allocate(mib)) == nullptr; ++tries)
    std::this_thread::sleep_for(std::chrono::milliseconds{50});
  EXPECT_NE(room, nullptr);
}

TEST_P(Store, OpeningNamesABudgetWithWhichEveryArrayCanBeRead) {
  for (options const& opts :
       {options{}, options{codec::cosine, 1e-2}, options{codec::wavelet, 1e-2}}) {
    field const original =
        make_field(opts == options{} ? "rough" : "smooth", {dtype::float32, {80, 90, 100}, opts});
    store writer{ctx().device(), {.gpu_bytes = 32 * mib, .host_bytes = 32 * mib}};
    writer.put(0, original.in(put(original.values)), opts, stream());
    writer.persist(folder);
    auto const open_and_read = [&](std::size_t budget) {
      store opened =
          store::open(folder, ctx().device(), {.gpu_bytes = budget, .host_bytes = budget});
      EXPECT_NO_THROW(EXPECT_TRUE(keeps_its_bound(original, read(opened, 0))));
    };
    try {
      open_and_read(mib);
    } catch (error const& problem) {
      std::string const message = problem.what();
      open_and_read(std::stoull(message.substr(message.find("budget of ") + 10)));
    }
  }
}

TEST_P(Store, APlanMakesEveryReadAHitAndWithoutOneTheRecentStay) {
  store parked{ctx().device(), tiny(0, 10 * mib)};
  auto const misses_in = [&](std::vector<store_key> const& reads, bool removes) {
    parked.clear();
    for (std::int64_t key = 0; key < 12; ++key) put_noise(parked, key);
    std::uint64_t const before = parked.stats().misses;
    for (store_key const& key : reads) {
      parked.flush();
      EXPECT_TRUE(same_bytes(read(parked, key, removes), noise(std::get<std::int64_t>(key))));
    }
    return parked.stats().misses - before;
  };
  EXPECT_EQ(misses_in({11, 10, 0, 0, 11}, false), 1);
  parked.plan(read_order::reverse);
  EXPECT_EQ(misses_in({11, 10, 9, 8, 7, 6, 5, 4, 3, 2, 1, 0}, true), 0);
  parked.plan(read_order::forward);
  EXPECT_EQ(misses_in({0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11}, false), 0);
  std::vector<store_key> const revolve{9, 6, 6, 7, 3, 11, 3, 4, 0, 10, 0, 1, 9};
  parked.plan(revolve);
  EXPECT_EQ(misses_in(revolve, false), 0);

  std::uint64_t const before = parked.stats().misses;
  parked.prefetch(2);
  parked.flush();
  EXPECT_TRUE(same_bytes(read(parked, 2), noise(2)));
  EXPECT_EQ(parked.stats().misses, before);
}

TEST_P(Store, TheWorkerDoesNotFetchWhatAReadIsFetching) {
  store parked{ctx().device(), tiny(0, 10 * mib)};
  parked.plan(read_order::reverse);
  bytes const large = sample("noise", 4 * mib, 1);
  parked.put(-1, put(large).view(), stream());
  for (std::int64_t key = 0; key < 8; ++key) put_noise(parked, key);
  parked.flush();
  for (std::int64_t key = 0; key < 8; ++key) parked.erase(key);
  parked.flush();

  trace const seen;
  EXPECT_TRUE(same_bytes(read(parked, -1, true), large));
  parked.flush();
  EXPECT_EQ(std::ranges::count(seen.events(), "store move", &trace_event::operation), 0);
}

TEST_P(Store, AnArrayLargerThanTheBudgetHasTheValuesOfOneFrame) {
  field original = make_field("pulse", {dtype::float32, {64, 96, 128}, {codec::cosine, {}, 1e-3}});
  detail::store(original.values.data(), 9.0F);  // so one slab's range is not the array's
  store parked{ctx().device(), tiny(mib, 0)};
  parked.put("u", original.in(put(original.values)), original.desc.options, stream());
  EXPECT_TRUE(
      same_bytes(read(parked, "u"), reference_values(reference_frame(original), original.desc)));
  parked.flush();
  EXPECT_GT(parked.stats().ratio, 10);
}

// A budget of 16 MiB has slabs of 1 MiB, and room to code them in batches.
TEST_P(Store, BatchesOfSlabsComeBackFromEveryTierUntilTheStoreIsFull) {
  store_options const limits{.gpu_bytes = 16 * mib,
                             .host_bytes = (GetParam() ? 4 : 16) * mib,
                             .disk_folder = folder,
                             .disk_bytes = 6 * mib};
  for (options const& opts : {options{}, options{codec::lorenzo}, options{codec::lorenzo, 1e-6},
                              options{codec::cosine, {}, 1e-6}, options{codec::wavelet, 1e-6}}) {
    store parked{ctx().device(), limits};
    field const original = make_field("rough", {dtype::float32, {75, 128, 128}, opts});
    fenced const input = put(original.values);
    std::int64_t count = 0;
    auto const fill = [&] {
      for (; count < 40; ++count) parked.put(count, original.in(input), opts, stream());
    };
    EXPECT_THAT(fill, Fails(errc::over_budget, "the store is full")) << original;
    EXPECT_GT(parked.stats().disk_bytes, 0);
    bytes const first = read(parked, 0, true);
    EXPECT_TRUE(opts.abs_error || opts.rel_error ? keeps_its_bound(original, first)
                                                 : same_bytes(first, original.values));
    while (--count > 0) EXPECT_TRUE(same_bytes(read(parked, count, true), first)) << original;
  }
}

TEST_P(Store, ThreadsThatPutBatchesOfSlabsShareTheWorkingSpace) {
  store parked{ctx().device(), {.gpu_bytes = 16 * mib, .host_bytes = (GetParam() ? 64 : 16) * mib}};
  auto const round_trips = [&](std::int64_t key) {
    owned_stream const own{ctx().device()};
    bytes const values = sample("bools", 7 * mib / 2, key);
    fenced const memory{ctx(), own.get(), values, 0};
    for (int round = 0; round < 20; ++round) {
      parked.put(key, memory.view(), own.get());
      parked.take(key, memory.view(), own.get());
    }
    EXPECT_TRUE(same_bytes(memory.read(), values));
  };
  std::vector<std::jthread> threads;
  threads.reserve(5);
  for (std::int64_t key = 1; key <= 5; ++key) threads.emplace_back(round_trips, key);
}

TEST_P(Store, PersistsWholeOrNotAtAllAndOpensOnAnyDevice) {
  store parked{ctx().device(), tiny(200 * kib, 10 * mib)};
  for (std::int64_t key = 0; key < 12; ++key) put_noise(parked, key);
  parked.put("raw", put(sample("noise", 33)).view(), store_codec{}, stream());
  parked.persist(folder / "kept");
  parked.flush();
  parked.erase(3);
  {
    full_disk const fault;
    EXPECT_THAT([&] { parked.persist(folder / "kept"); }, Fails(errc::io));
  }

  store opened = store::open(folder / "kept", ctx().device(), tiny(0, 0));
  parked.persist(folder / "kept");
  EXPECT_EQ(opened.keys().size(), 13);
  EXPECT_EQ(opened.keys().back(), store_key{"raw"});
  EXPECT_TRUE(same_bytes(read(opened, "raw"), sample("noise", 33)));
  for (std::int64_t key = 0; key < 12; ++key)
    EXPECT_TRUE(same_bytes(read(opened, key), noise(key)));
  opened.flush();
  for (std::int64_t key = 20; key < 26; ++key) put_noise(opened, key);  // the others make way

  fs::path const file = folder / "kept" / "store.gps";
  auto const open = [&] {
    return store::open(folder / "kept", device::cpu(), {.host_bytes = mib});
  };
  flip_a_bit(file, static_cast<std::streamoff>(fs::file_size(file)) - 30);
  EXPECT_THAT(open, Fails(errc::checksum_mismatch, "index"));
  fs::resize_file(file, 5000);
  EXPECT_THAT(open, Fails(errc::truncated));
}

#if GAPLESS_WITH_CUDA
TEST_P(Store, PutAndTakeWaitForNoStreamAndSpoilNoCapture) {
  if (!GetParam()) GTEST_SKIP() << "the CPU has no streams";
  store parked{ctx().device(), {.gpu_bytes = 64 * mib, .host_bytes = 64 * mib}};
  owned_stream const other{ctx().device()};
  fenced const array = put(noise(1));
  fenced const out = garbage(100 * kib);
  {
    stream_gate const gate{stream()};
    parked.put(1, array.view(), stream());
    cudaMemsetAsync(array.span().data(), 0, 100 * kib, stream().get());
    parked.take(1, out.view(), other.get());
    EXPECT_TRUE(gate.is_shut());
  }
  ctx().check(other.get());
  EXPECT_TRUE(same_bytes(out.read(), noise(1)));

  auto const busy = [&] {
    for (std::int64_t key = 0; key < 600; ++key) parked.put(key, out.view(), stream());
    parked.flush();
  };
  EXPECT_NO_THROW(captured_graph(other.get(), [&] { std::jthread{busy}.join(); }));
  EXPECT_GT(parked.stats().host_bytes, 0);
  EXPECT_THAT([&] { captured_graph(other.get(), [&] { parked.put(1, out.view(), other.get()); }); },
              Fails(errc::invalid_argument, "cannot capture"));
}

TEST_P(Store, FourSlabsAreEncodedInTwoBatchesAndDecodedInOneWithoutWaiting) {
  if (!GetParam()) GTEST_SKIP() << "the CPU has no streams";
  store parked{ctx().device(), {.gpu_bytes = 16 * mib}};
  field const original =
      make_field("smooth", {dtype::float32, {64, 128, 128}, {codec::cosine, 1e-3}});
  fenced const input = put(original.values);
  fenced const out = garbage(original.values.size());
  auto const round_trip = [&] {
    parked.put(1, original.in(input), original.desc.options, stream());
    parked.take(1, original.in(out), stream());
  };
  EXPECT_EQ(watch(stream(), round_trip).kernels, 2 * 4 + 1);
  parked.flush();
  {
    stream_gate const gate{stream()};
    round_trip();
    EXPECT_TRUE(gate.is_shut());
  }
  EXPECT_TRUE(keeps_its_bound(original, out.read()));
}

TEST_P(Store, APutTakesItsSlabsOneByOneWhileABlockedStreamHoldsTheOtherRooms) {
  if (!GetParam()) GTEST_SKIP() << "the CPU has no streams";
  store parked{ctx().device(), {.gpu_bytes = 16 * mib}};
  owned_stream const other{ctx().device()};
  bytes const values = sample("bools", 3 * mib);
  fenced const array = put(values);
  ctx().check(stream());
  {
    stream_gate const gate{stream()};
    parked.put(1, array.view(), stream());
    parked.put(2, array.view(), other.get());
    EXPECT_TRUE(gate.is_shut());
  }
  for (std::int64_t const key : {1, 2}) EXPECT_TRUE(same_bytes(read(parked, key), values));
}
#endif

}  // namespace
}  // namespace gapless::test

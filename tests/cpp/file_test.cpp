#include <sys/resource.h>

#include <csignal>
#include <fstream>

#include "support/rig.hpp"

namespace gapless::test {
namespace {

namespace fs = std::filesystem;

class File : public OnEveryDevice {
 protected:
  File() {
    std::string name = (fs::temp_directory_path() / "gapless-XXXXXX").string();
    folder = mkdtemp(name.data());
    path = folder / "data.gpl";
  }
  ~File() override { fs::remove_all(folder); }

  compressed_array frame_of(bytes const& data) {
    return ctx().compress(put(data).view(), {}, stream());
  }

  /// Two frames of equal length after a preamble.
  void write_two_frames() {
    file_writer writer{path, file_kind::file, sample("noise", 21)};
    writer.append(frame_of(sample("noise", 100, 1)));
    writer.append(frame_of(sample("noise", 100, 2)));
    writer.commit(of_bytes(200));
  }

  [[nodiscard]] std::string contents() const {
    std::ifstream file{path, std::ios::binary};
    return {std::istreambuf_iterator<char>{file}, {}};
  }

  void expect_refused(std::string const& damaged) {
    std::ofstream{path, std::ios::binary} << damaged;
    EXPECT_THROW(std::ignore = load(ctx(), path, stream()), error);
  }

  [[nodiscard]] std::ptrdiff_t files_in_folder() const {
    return std::distance(fs::directory_iterator{folder}, {});
  }

  fs::path folder;
  fs::path path;
};
GAPLESS_ON_EVERY_DEVICE(File);

TEST_P(File, LoadGivesBackTheSavedFrameWithNoSlack) {
  bytes const data = sample("mixture", 20 * tile);
  save(path, frame_of(data));
  compressed_array const loaded = load(ctx(), path, stream());
  EXPECT_TRUE(same_bytes(loaded.to_bytes(), reference_frame(data)));
  EXPECT_EQ(loaded.capacity(), loaded.wait_for_size());
  EXPECT_EQ(file_reader{path}.kind(), file_kind::array);
}

TEST_P(File, FramesAreReadAloneOrJoined) {
  write_two_frames();
  file_reader const reader{path};
  EXPECT_TRUE(std::ranges::equal(reader.preamble(), sample("noise", 21)));
  ASSERT_EQ(reader.frame_count(), 2);
  EXPECT_EQ(reader.array_offset(1), 100);
  EXPECT_TRUE(
      same_bytes(reader.read_frame(1).to_bytes(), reference_frame(sample("noise", 100, 2))));
  EXPECT_THAT([&] { return reader.read_frame(2); }, Fails(errc::invalid_argument, "no frame 2"));

  bytes joined = sample("noise", 100, 1);
  for (std::byte const value : sample("noise", 100, 2)) joined.push_back(value);
  EXPECT_TRUE(same_bytes(decoded(load(ctx(), path, stream())), joined));
}

TEST_P(File, OnlyAFileOfRecordsHasSideFramesAndLoadRefusesIt) {
  compressed_array const side = frame_of(sample("noise", 30, 1));
  compressed_array const values = frame_of(sample("noise", 100, 2));
  file_writer plain{path, file_kind::file};
  EXPECT_THAT([&] { plain.append_side(side); }, Fails(errc::invalid_argument, "file of records"));

  file_writer writer{path, file_kind::records};
  EXPECT_THAT([&] { writer.append(frame_of({})); }, Fails(errc::invalid_argument, "empty"));
  writer.append_side(side);
  writer.append(values);
  writer.commit(of_bytes(100));

  file_reader const reader{path};
  EXPECT_EQ(reader.kind(), file_kind::records);
  EXPECT_EQ(reader.array_offset(1), 0);
  EXPECT_TRUE(same_bytes(reader.read_frame(0).to_bytes(), side.to_bytes()));
  EXPECT_TRUE(same_bytes(reader.read_frame(1).to_bytes(), values.to_bytes()));
  EXPECT_THAT([&] { return load(ctx(), path, stream()); },
              Fails(errc::invalid_argument, "file of records"));
}

TEST_P(File, EveryTruncationEveryFlippedByteAndSwappedFramesAreCaught) {
  write_two_frames();
  std::string const sound = contents();
  for (std::size_t at = 0; at < sound.size(); ++at) {
    SCOPED_TRACE(at);
    expect_refused(sound.substr(0, at));
    std::string flipped = sound;
    flipped[at] = static_cast<char>(flipped[at] ^ 1 << at % 8);
    expect_refused(flipped);
  }
  std::size_t const frame = reference_frame(sample("noise", 100)).size();
  expect_refused(sound.substr(0, 64) + sound.substr(64 + frame, frame) + sound.substr(64, frame) +
                 sound.substr(64 + 2 * frame));
}

TEST_P(File, AnUnfinishedOrFailedWriteLeavesTheOldFileAndNothingElse) {
  write_two_frames();
  std::string const old = contents();
  compressed_array const frame = frame_of(sample("noise", 10 * tile));
  {
    file_writer writer{path, file_kind::array};
    writer.append(frame);
    EXPECT_THAT([&] { writer.commit(of_bytes(7)); }, Fails(errc::invalid_argument, "not uint8"));
  }

  rlimit before{};
  getrlimit(RLIMIT_FSIZE, &before);
  rlimit const tight{tile, before.rlim_max};
  auto* const handler = std::signal(SIGXFSZ, SIG_IGN);
  setrlimit(RLIMIT_FSIZE, &tight);
  errc const found = verdict([&] { save(path, frame); });
  setrlimit(RLIMIT_FSIZE, &before);
  std::signal(SIGXFSZ, handler);

  EXPECT_EQ(found, errc::io);
  EXPECT_EQ(contents(), old);
  EXPECT_EQ(files_in_folder(), 1);
}

TEST_P(File, AReplacedFileKeepsItsPermissionsAndItsLink) {
  write_two_frames();
  fs::permissions(path, fs::perms::owner_read | fs::perms::owner_write);
  fs::create_symlink(path, folder / "link");
  save(folder / "link", frame_of(sample("zeros", 5)));
  EXPECT_TRUE(fs::is_symlink(folder / "link"));
  EXPECT_EQ(file_reader{path}.descriptor(), of_bytes(5));
  EXPECT_EQ(fs::status(path).permissions(), fs::perms::owner_read | fs::perms::owner_write);
}

TEST_P(File, AWrongPathIsNamed) {
  EXPECT_THAT([&] { return file_reader{path}; }, Fails(errc::io, "data.gpl': No such file"));
  EXPECT_THAT([&] { return file_reader{folder}; }, Fails(errc::io, "not a regular file"));
  EXPECT_THAT([&] { save(folder, frame_of({})); }, Fails(errc::io, "not a regular file"));
}

}  // namespace
}  // namespace gapless::test

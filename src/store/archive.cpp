#include "store/archive.hpp"

#include <utility>

#include "codec/registry.hpp"
#include "core/fail.hpp"
#include "frame/expansion_limit.hpp"
#include "io/container.hpp"

namespace gapless::detail {
namespace {

struct archive_head {
  u64 magic;
  u64 version;
};

struct archive_foot {
  u64 index_bytes;
  u64 checksum;  ///< It covers the index alone, which holds a checksum for each slab.
  u64 end_mark;
};

constexpr container_format archive_format{.magic = 0x0A1A0A0D53504789,  // "\x89GPS\r\n\x1A\n"
                                          .version = 1,
                                          .end_mark = 0x444E4553504789,  // "\x89GPSEND\0"
                                          .name = "a persisted store",
                                          .least_bytes = sizeof(archive_head)};

constexpr char const* file_name = "store.gps";

// The flags of an entry in the index.
constexpr u64 has_name = 1;
constexpr u64 is_raw = 2;

void describe_array(archived_array const& archived, std::vector<u64>& index) {
  auto const* const name = std::get_if<std::string>(&archived.key);
  index.push_back((name != nullptr ? has_name : 0) | (archived.array.is_raw ? is_raw : 0));
  index.push_back(name != nullptr ? name->size() : std::get<i64>(archived.key));
  if (name != nullptr && !name->empty()) {
    std::size_t const storage = index.size();
    index.resize(storage + ceil_div(name->size(), 8));
    std::memcpy(&index[storage], name->data(), name->size());
  }
  stored_descriptor const stored = store_descriptor(archived.array.desc);
  index.push_back(stored.count);
  index.insert(index.end(), stored.words, stored.words + stored.count);
  for (u64 const extent : archived.array.slab_extents.extents()) index.push_back(extent);
}

class index_reader {
 public:
  index_reader(std::shared_ptr<input_file> file, std::span<u64 const> words, u64 frames_end)
      : file_{std::move(file)}, words_{words}, frames_end_{frames_end} {}

  std::vector<archived_array> all(array_limit max_array_bytes) {
    std::vector<archived_array> arrays;
    while (!words_.empty()) arrays.push_back(next_array(max_array_bytes));
    require(offset_ == frames_end_);
    return arrays;
  }

 private:
  void require(bool holds) const {
    if (!holds) refuse_file(*file_, errc::corrupt, "is damaged: its index contradicts itself");
  }

  std::span<u64 const> take(u64 count) {
    require(count <= words_.size());
    return std::exchange(words_, words_.subspan(count)).first(count);
  }

  archived_array next_array(array_limit max_array_bytes) {
    u64 const flags = take(1)[0];
    u64 const number = take(1)[0];
    require(flags <= (has_name | is_raw));
    archived_array archived{static_cast<i64>(number), {}, {}};
    if ((flags & has_name) != 0) {
      archived.key = std::string{
          reinterpret_cast<char const*>(take(number / 8 + (number % 8 != 0 ? 1 : 0)).data()),
          number};
    }
    std::span<u64 const> const stored = take(take(1)[0]);
    descriptor const desc =
        parse_descriptor({reinterpret_cast<u8 const*>(stored.data()), stored.size_bytes()});
    archived.array = {desc, (flags & is_raw) != 0, shape{take(desc.shape.rank())}};
    require(desc.shape.count() == 0 || archived.array.slab_extents.count() != 0);
    u64 const start = offset_;
    for (u64 index = 0; index < archived.array.slabs(); ++index) {
      std::span<u64 const> const entry = take(2);
      u64 const bytes = entry[0];
      require(bytes != 0 && bytes % vec_bytes == 0 && bytes <= frames_end_ - offset_);
      require(!archived.array.is_raw ||
              bytes == round_up(array_bytes(archived.array.slab_descriptor(index)), vec_bytes));
      archived.frames.push_back(
          {std::make_shared<allocation>(
               allocation{.parts = {}, .archive = file_, .offset = offset_, .checksum = entry[1]}),
           bytes});
      offset_ += bytes;
    }
    check_expansion_limit(desc, offset_ - start, max_array_bytes);
    return archived;
  }

  std::shared_ptr<input_file> file_;
  std::span<u64 const> words_;
  u64 frames_end_;
  u64 offset_ = sizeof(archive_head);
};

}  // namespace

void write_archive(std::filesystem::path const& folder, std::span<archived_array const> arrays,
                   mover const& reader, if_present existing) {
  std::error_code ignored;  // opening the file names the cause
  bool const may_replace = existing == if_present::replace;
  auto const require_room = [&] {
    if (may_replace || !std::filesystem::exists(folder / file_name, ignored)) return;
    fail(errc::io, "'", folder.string(),
         "' already holds a store; give each store, and so each rank, a folder of its own");
  };
  require_room();
  std::filesystem::create_directories(folder, ignored);
  container_writer file{folder / file_name, archive_format};
  archive_head const head{archive_format.magic, archive_format.version};
  file.write(std::as_bytes(std::span{&head, 1}));
  std::vector<u64> index;
  for (archived_array const& archived : arrays) {
    describe_array(archived, index);
    for (auto const& [storage, bytes] : archived.frames) {
      index.push_back(bytes);
      index.push_back(reader.read(
          *storage, bytes, [&](std::span<std::byte const> portion) { file.write(portion); }));
    }
  }
  auto const stored_index = std::as_bytes(std::span{index});
  u64 const index_bytes = stored_index.size();
  file.write(stored_index);
  file.write(std::as_bytes(std::span{&index_bytes, 1}));
  try {
    file.commit(checksum_at(stored_index, 0), may_replace);
  } catch (error const&) {
    require_room();  // another process may have finished first
    throw;
  }
}

std::vector<archived_array> read_archive(std::filesystem::path const& folder,
                                         array_limit max_array_bytes) {
  auto const file = std::make_shared<input_file>(folder / file_name);
  container_reader<archive_head, archive_foot> const container{*file, archive_format};
  u64 const index_bytes = container.foot().index_bytes;
  if (index_bytes % 8 != 0 || index_bytes > container.body_bytes())
    refuse_file(*file, errc::corrupt, "is damaged: its index does not fit in it");

  std::vector<u64> index(index_bytes / 8);
  u64 const frames_end = container.foot_offset() - index_bytes;
  file->read(frames_end, std::as_writable_bytes(std::span{index}));
  container.require_checksum(checksum_at(std::as_bytes(std::span{index}), 0), "index");
  return index_reader{file, index, frames_end}.all(max_array_bytes);
}

}  // namespace gapless::detail

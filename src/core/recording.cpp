#include "core/recording.hpp"

#include <algorithm>
#include <iomanip>
#include <sstream>

#include "core/system.hpp"

namespace gapless::detail {
namespace {

std::ostringstream plain_stream() {
  std::ostringstream text;
  text.imbue(std::locale::classic());
  text << std::fixed << std::setprecision(3);
  return text;
}

}  // namespace

void recording::add(trace_event event, clock::time_point start) {
  if (start < start_) return;
  event.start = std::chrono::duration<double>{start - start_}.count();
  std::scoped_lock const lock{mutex_};
  totals& sum = totals_[{event.operation, event.route, event.fallback, event.waited_for}];
  sum = {sum.calls + 1, sum.count + event.items, sum.bytes + event.bytes,
         sum.duration + event.duration, sum.waited + event.waited};
  if (events_.size() < trace::max_events) {
    events_.push_back(event);
  } else {
    ++dropped_;
  }
}

std::vector<trace_event> recording::events() const {
  std::scoped_lock const lock{mutex_};
  return events_;
}

std::string recording::summary() const {
  std::ostringstream text = plain_stream();
  auto const row = [&](std::string_view operation, std::string_view route, auto const&... figures) {
    text << std::left << std::setw(12) << operation << std::setw(15) << route << std::right;
    ((text << ' ' << std::setw(11) << figures), ...);
  };
  row("operation", "route", "calls", "items", "bytes", "host ms", "waited ms");
  std::scoped_lock const lock{mutex_};
  for (auto const& [key, sum] : totals_) {
    auto const& [operation, route, fallback, waited_for] = key;
    text << '\n';
    row(operation, route, sum.calls, sum.count, sum.bytes, 1e3 * sum.duration, 1e3 * sum.waited);
    if (!waited_for.empty()) text << "  waited for " << waited_for;
    if (!fallback.empty()) text << "  FALLBACK: " << fallback;
  }
  if (dropped_ != 0) text << "\nThe last " << dropped_ << " events are in this table alone.";
  return text.str();
}

void recording::save(std::filesystem::path const& path) const {
  std::ostringstream text = plain_stream();
  text << R"({"traceEvents":[)";
  char const* separator = "\n";
  for (trace_event const& event : events()) {
    text << separator << R"({"ph":"X","cat":"gapless","name":)"
         << std::quoted(std::string{event.operation} + ": " + std::string{event.route})
         << R"(,"pid":)" << process_id() << R"(,"tid":)" << event.thread << R"(,"ts":)"
         << 1e6 * event.start << R"(,"dur":)" << 1e6 * event.duration << R"(,"args":{"bytes":)"
         << event.bytes << R"(,"items":)" << event.items << R"(,"stream":")" << event.stream.get()
         << R"(","waited_us":)" << 1e6 * event.waited << R"(,"waited_for":)"
         << std::quoted(event.waited_for) << R"(,"fallback":)" << std::quoted(event.fallback)
         << "}}";
    separator = ",\n";
  }
  text << "\n]}\n";
  output_file file{path};
  file.write(std::as_bytes(std::span{text.view()}));
  file.commit();
}

}  // namespace gapless::detail

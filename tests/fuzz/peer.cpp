// What a receiver does with a peer's list of sizes and its offers.

#include <fuzzer/FuzzedDataProvider.h>

#include "fuzzing.hpp"
#include "peer/inbox.hpp"
#include "peer/outbox.hpp"
#include "peer/packing.hpp"

namespace gapless::test {

void fuzz(bytes input) {
  namespace peer = detail::peer;
  static peer::outbox const sender{device::cpu(), 0, 1 << 16};
  static peer::inbox const receiver{sender.address(), device::cpu()};

  FuzzedDataProvider said{reinterpret_cast<std::uint8_t const*>(input.data()), input.size()};
  auto const number = [&]() -> std::uint64_t {
    return said.ConsumeBool() ? said.ConsumeIntegral<std::uint64_t>()
                              : said.ConsumeIntegral<std::uint16_t>();
  };
  std::vector<bytes> buffers(said.ConsumeIntegralInRange(0, 8));
  std::vector<memory_span> spans;
  for (bytes& own : buffers) {
    own.resize(said.ConsumeIntegralInRange(0, 20'000));
    spans.emplace_back(own);
  }
  peer::packed_message const message{spans};

  while (said.remaining_bytes() != 0) {
    peer::offer const parcel{static_cast<peer::route>(said.ConsumeIntegral<std::uint8_t>()),
                             static_cast<std::uint32_t>(number()), number(), number(), number()};
    std::uint64_t const start = number();
    is_accepted([&] { receiver.answer(parcel); });
    is_accepted([&] {
      std::ignore = message.unpack(start, receiver.memory_of(parcel), {device::cpu(), {}, nullptr});
      std::ignore = receiver.release(parcel);
    });
  }
}

}  // namespace gapless::test

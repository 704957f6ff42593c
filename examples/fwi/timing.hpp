// Where the time of a shot goes.
//
// A mark (on a GPU, an event) goes before and after every `save` and `load`, and cuts the stream
// into spans. The host's clock is read at each mark too. The stream can have run dry in a span
// only between the device reaching its start and the host enqueueing its end, so that interval
// bounds the time lost to a late host, whatever held the host back.
#pragma once

#include <gapless/gapless.hpp>

#include "snapshots.hpp"

namespace fwi {

/// In seconds.
struct shot_time {
  double total = 0;
  double in_keeper = 0;  ///< What the stream spent in `save` and `load`, working or waiting.
  double late_in_keeper = 0;
  double late_in_solver = 0;
};

/// Both sweeps of shot 0, from a cleared gradient.
[[nodiscard]] shot_time time_shot(solver& shot, snapshots& keeper);

/// The device's time to compress and decompress every snapshot of shot 0, with no store involved.
[[nodiscard]] double time_codec(solver& shot, gapless::context const& context,
                                gapless::options const& codec);

}  // namespace fwi

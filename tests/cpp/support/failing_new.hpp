// Makes the C++ heap run out, for the whole test program.
#pragma once

namespace gapless::test {

/// While one lives, `operator new` fails `failures` times in a row once it has succeeded
/// `successes` times. It counts either the calls of the thread that made it, or those of all
/// others.
class failing_new {
 public:
  enum class on : bool { this_thread, other_threads };

  failing_new(on threads, int successes, int failures);
  failing_new(failing_new const&) = delete;
  failing_new& operator=(failing_new const&) = delete;
  ~failing_new();

  [[nodiscard]] static bool has_failed();
};

}  // namespace gapless::test

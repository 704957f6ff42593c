add_executable(round_trip round_trip.cpp)
target_link_libraries(round_trip PRIVATE gapless::gapless)
gapless_warn(round_trip)
add_test(NAME example_round_trip COMMAND round_trip)

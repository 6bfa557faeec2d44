#include <spvox/training.cuh>

#include "support/device.hpp"
#include "support/row_functions.hpp"

TEST_SUITE("ops") {
  TEST_CASE("a user's functions run over rows, and on a tape") {
    test::check_row_functions(test::device());
  }
}

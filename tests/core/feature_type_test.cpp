#include <algorithm>
#include <cmath>
#include <limits>

#include "support/checks.hpp"
#include "support/device.hpp"

namespace test {
namespace {

/// The value of a binary16 pattern, from its definition.
float half_value(int bits) {
  const int exponent = bits >> 10 & 31;
  const auto fraction = static_cast<float>(bits & 1023);
  float value = std::ldexp(exponent == 0 ? fraction : 1024 + fraction, std::max(exponent, 1) - 25);
  if (exponent == 31) value = fraction == 0 ? INFINITY : NAN;
  return bits >> 15 ? -value : value;
}

template <class T>
std::vector<float> through(const std::vector<float>& values) {
  const spvox::Tensor<float, 1, Device> tensor(device(), {std::ssize(values)}, values);
  return tensor.cast<T>().template cast<float>().to_vector();
}

}  // namespace

TEST_SUITE("core") {
  TEST_CASE("every Half widens to its defined value") {
    std::vector<spvox::Half> halves;
    std::vector<float> expected;
    for (int bits = 0; bits < 1 << 16; ++bits) {
      if (std::isnan(half_value(bits))) continue;
      halves.push_back(std::bit_cast<spvox::Half>(static_cast<std::uint16_t>(bits)));
      expected.push_back(half_value(bits));
    }
    const spvox::Tensor<spvox::Half, 1, Device> tensor(device(), {std::ssize(halves)}, halves);
    CHECK(same_bits(tensor.cast<float>().to_vector(), expected));
    CHECK(same_bits(through<spvox::Half>(expected), expected));
  }

  TEST_CASE("Half rounds to nearest, ties to even") {
    std::vector<float> values;
    std::vector<float> expected;
    for (int bits = 0; bits < 0x7c00; ++bits) {
      const float low = half_value(bits);
      const float high = half_value(bits + 1);
      const float middle = std::isinf(high) ? 65520 : (low + high) / 2;
      values.insert(values.end(),
                    {std::nextafter(middle, 0.0F), -middle, std::nextafter(middle, 1e9F)});
      expected.insert(expected.end(), {low, bits % 2 == 0 ? -low : -high, high});
    }
    CHECK(same_bits(through<spvox::Half>(values), expected));
  }

  TEST_CASE_TEMPLATE("the short floats round to nearest, ties to even", T, spvox::BFloat16,
                     spvox::Tf32) {
    constexpr std::uint32_t unit = std::is_same_v<T, spvox::Tf32> ? 1U << 13 : 1U << 16;
    std::vector<float> values;
    std::vector<float> expected;
    // An odd step visits both parities and every exponent. It starts just below infinity.
    for (std::uint32_t low = 0x7f800000 - unit; low < 0x7f800000; low -= 7 * unit) {
      const auto below = std::bit_cast<float>(low);
      const auto above = std::bit_cast<float>(low + unit);
      const auto middle = std::bit_cast<float>(low + unit / 2);
      values.insert(values.end(), {below, std::nextafter(middle, 0.0F), -middle,
                                   std::nextafter(middle, INFINITY)});
      expected.insert(expected.end(), {below, below, low / unit % 2 == 0 ? -below : -above, above});
    }
    CHECK(same_bits(through<T>(values), expected));
    for (const std::uint32_t nan : {0x7f800001U, 0xffffffffU}) {
      CHECK(std::isnan(through<T>({std::bit_cast<float>(nan)})[0]));
    }
  }

  TEST_CASE_TEMPLATE("runs convert as their single values do", T, spvox::Half, spvox::BFloat16,
                     spvox::Tf32) {
    // Each upper half of a float, with lower halves on and around the ties of every type.
    std::vector<float> values;
    for (const std::uint32_t low : {0U, 1U, 0x1000U, 0x3000U, 0x7fffU, 0x8000U, 0x8001U, 0xffffU}) {
      for (std::uint32_t high = 0; high < 1 << 16; ++high)
        values.push_back(std::bit_cast<float>(high << 16 | low));
    }
    std::vector<float> singly(values.size());
    std::ranges::transform(values, singly.begin(), [](float value) { return float{T{value}}; });
    using Run = spvox::detail::Pack<float, 16>;
    for (std::size_t i = 0; i < values.size(); i += 16) {
      const auto narrow = spvox::detail::convert_each<T>(Run::load(&values[i]));
      spvox::detail::convert_each<float>(narrow).store(&values[i]);
    }
    CHECK(same_bits(values, singly));
  }

  TEST_CASE("Half keeps overflow and NaN visible") {
    const auto result = through<spvox::Half>({1e30F, -std::numeric_limits<float>::max(), NAN});
    CHECK(result[0] == INFINITY);
    CHECK(result[1] == -INFINITY);
    CHECK(std::isnan(result[2]));
  }
}

}  // namespace test

// The members of a plain struct, which C++20 offers no other way to list.
#pragma once

#include <cstddef>
#include <tuple>

namespace spvox::detail {

/// The qualifiers let a member's own converting constructor win, where both would do.
struct AnyMember {
  template <class Member>
  operator Member() const&&;
};

inline constexpr std::size_t max_members = 24;

/// The most initialisers that `Struct` takes.
template <class Struct, class... Given>
constexpr std::size_t member_count() {
  if constexpr (sizeof...(Given) > max_members) {
    return 0;
  } else if constexpr (constexpr auto more = member_count<Struct, Given..., AnyMember>();
                       more > 0) {
    return more;
  } else {
    return requires { Struct{Given{}...}; } ? sizeof...(Given) : 0;
  }
}

/// A tuple of references.
template <class Struct>
auto members_of(const Struct& object) {
  constexpr std::size_t count = member_count<Struct>();
  static_assert(count > 0,
                "spvox: give a model of over 24 members a constructor that takes the device");
#define SPVOX_MEMBERS(N, ...)           \
  if constexpr (count == (N)) {         \
    const auto& [__VA_ARGS__] = object; \
    return std::tie(__VA_ARGS__);       \
  }
  SPVOX_MEMBERS(1, a)
  SPVOX_MEMBERS(2, a, b)
  SPVOX_MEMBERS(3, a, b, c)
  SPVOX_MEMBERS(4, a, b, c, d)
  SPVOX_MEMBERS(5, a, b, c, d, e)
  SPVOX_MEMBERS(6, a, b, c, d, e, f)
  SPVOX_MEMBERS(7, a, b, c, d, e, f, g)
  SPVOX_MEMBERS(8, a, b, c, d, e, f, g, h)
  SPVOX_MEMBERS(9, a, b, c, d, e, f, g, h, i)
  SPVOX_MEMBERS(10, a, b, c, d, e, f, g, h, i, j)
  SPVOX_MEMBERS(11, a, b, c, d, e, f, g, h, i, j, k)
  SPVOX_MEMBERS(12, a, b, c, d, e, f, g, h, i, j, k, l)
  SPVOX_MEMBERS(13, a, b, c, d, e, f, g, h, i, j, k, l, m)
  SPVOX_MEMBERS(14, a, b, c, d, e, f, g, h, i, j, k, l, m, n)
  SPVOX_MEMBERS(15, a, b, c, d, e, f, g, h, i, j, k, l, m, n, o)
  SPVOX_MEMBERS(16, a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p)
  SPVOX_MEMBERS(17, a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, q)
  SPVOX_MEMBERS(18, a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, q, r)
  SPVOX_MEMBERS(19, a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, q, r, s)
  SPVOX_MEMBERS(20, a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, q, r, s, t)
  SPVOX_MEMBERS(21, a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, q, r, s, t, u)
  SPVOX_MEMBERS(22, a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, q, r, s, t, u, v)
  SPVOX_MEMBERS(23, a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, q, r, s, t, u, v, w)
  SPVOX_MEMBERS(24, a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, q, r, s, t, u, v, w, x)
#undef SPVOX_MEMBERS
}

}  // namespace spvox::detail

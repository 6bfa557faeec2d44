// Marks the functions that users hand to kernels, which need not keep the library's rules.
#pragma once

#include "spvox/core/portable.hpp"

namespace spvox::detail {

template <class Function>
struct UserFunction {
  Function function;

  template <class... Values>
  SPVOX_HOST_DEVICE SPVOX_INLINE auto operator()(Values... values) const {
    return function(values...);
  }
};

/// Whether a kernel's body is made with one.
template <class Body>
inline constexpr bool runs_user_code = false;

template <class Function>
inline constexpr bool runs_user_code<UserFunction<Function>> = true;

template <template <class...> class Whole, class... Parts>
inline constexpr bool runs_user_code<Whole<Parts...>> = (runs_user_code<Parts> || ...);

template <template <int, class> class Loop, int N, class Body>
inline constexpr bool runs_user_code<Loop<N, Body>> = runs_user_code<Body>;

}  // namespace spvox::detail

// The version of spvox. The build and the packages read it from here.
#pragma once

// NOLINTBEGIN(modernize-macro-to-enum): they are for `#if`
#define SPVOX_VERSION_MAJOR 1
#define SPVOX_VERSION_MINOR 1
#define SPVOX_VERSION_PATCH 0
// NOLINTEND(modernize-macro-to-enum)

/// 10203 for 1.2.3.
#define SPVOX_VERSION \
  (SPVOX_VERSION_MAJOR * 10000 + SPVOX_VERSION_MINOR * 100 + SPVOX_VERSION_PATCH)

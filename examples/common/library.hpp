// spvox in whichever way the example is built: on spvox::compiled, or from its headers alone.
#pragma once

#ifdef SPVOX_COMPILED
#include <spvox/compiled.hpp>
#elif defined(__CUDACC__)
#include <spvox/training.cuh>
#else
#include <spvox/training.hpp>
#endif

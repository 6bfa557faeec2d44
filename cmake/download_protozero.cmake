# Fetches protozero's headers. The wheel must build without a network too, so that may fail.

set(folder ${PROJECT_BINARY_DIR}/protozero)
if(NOT EXISTS ${folder})
  execute_process(TIMEOUT 120 OUTPUT_QUIET ERROR_QUIET
    COMMAND git clone --depth 1 --branch v1.7.1 https://github.com/mapbox/protozero.git ${folder})
endif()
if(EXISTS ${folder}/include/protozero/pbf_reader.hpp)
  set(PROTOZERO_INCLUDE_DIR ${folder}/include CACHE PATH "" FORCE)
  spvox_find_protozero()
elseif(SKBUILD)
  message(WARNING "spvox: without protozero, the package gets no operator library for ONNX Runtime")
else()
  message(FATAL_ERROR "spvox: protozero could not be downloaded; install it, as libprotozero-dev")
endif()

// What the library says of itself, and of its last failure.
#include <cstdio>
#include <exception>
#include <new>

#include "call.hpp"

#define SPVOX_QUOTE(number) #number
#define SPVOX_DOTTED(major, minor, patch) \
  SPVOX_QUOTE(major) "." SPVOX_QUOTE(minor) "." SPVOX_QUOTE(patch)

namespace {

// Of a fixed size, so that it can report a lack of memory.
thread_local char last_error[1024];

spvox_status record(spvox_status status, const char* prefix, const std::exception& error) {
  std::snprintf(last_error, sizeof last_error, "%s%s", prefix, error.what());
  return status;
}

}  // namespace

spvox_status spvox::c::record_failure() noexcept {
  try {
    throw;
  } catch (const DeviceMismatch& error) {
    return record(SPVOX_DEVICE_MISMATCH, "", error);
  } catch (const InvalidArgument& error) {
    return record(SPVOX_INVALID_ARGUMENT, "", error);
  } catch (const OutOfMemory& error) {
    return record(SPVOX_OUT_OF_MEMORY, "", error);
  } catch (const CapacityError& error) {
    return record(SPVOX_OVER_CAPACITY, "", error);
  } catch (const FileError& error) {
    return record(SPVOX_BAD_FILE, "", error);
  } catch (const Error& error) {
    return record(SPVOX_ERROR, "", error);
  } catch (const std::bad_alloc& error) {
    return record(SPVOX_OUT_OF_MEMORY, "spvox: the host has no memory left: ", error);
  } catch (const std::exception& error) {
    return record(SPVOX_ERROR, "spvox: ", error);
  }
}

const char* spvox_last_error() { return last_error; }

int32_t spvox_c_api_version() { return SPVOX_C_API_VERSION; }

const char* spvox_version() {
  return SPVOX_DOTTED(SPVOX_VERSION_MAJOR, SPVOX_VERSION_MINOR, SPVOX_VERSION_PATCH);
}

const char* spvox_cuda_architectures() { return SPVOX_ARCHITECTURES; }

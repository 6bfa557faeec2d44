// How the examples refuse what they were given.
#pragma once

#include <stdexcept>
#include <string>

namespace example {

[[noreturn]] inline void reject(const std::string& reason) { throw std::invalid_argument(reason); }

}  // namespace example

// A teacher whose parameters are a moving average of its student's.
#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <string>

#include "spvox/detail/kernel/operands.hpp"
#include "spvox/train/optimizer.hpp"

namespace spvox {
namespace detail {

template <class Sum>
struct Blend {
  Sum kept;
  Sum taken;
  const Sum* teacher;
  const Sum* student;
  Sum* result;

  SPVOX_HOST_DEVICE void operator()(std::int64_t i) const {
    result[i] = kept * teacher[i] + taken * student[i];
  }
};

}  // namespace detail

/// SE-SSD's update, for after the step of `optimizer`: `teacher = a * teacher + (1 - a) * student`,
/// with `a = min(1 - 1 / optimizer.steps(), max_decay)`. So the first step copies the student.
/// Running statistics are not blended; the teacher's come from its own passes. Does not wait.
template <class Model, class Student, class Options, class Sum, class Device>
void update_teacher(Model& teacher, const Student& student,
                    const Optimizer<Options, Sum, Device>& optimizer, double max_decay = 0.999) {
  constexpr std::string_view name = "update_teacher";
  detail::require_at_least(name, "the optimizer's steps", optimizer.steps(), 1);
  detail::require_below(name, "max_decay", max_decay, 1);
  const Device& device = optimizer.device();
  detail::ParameterIndex::of<Sum>(name, device, teacher)
      .require_same(name, "the teacher", detail::ParameterIndex::of<Sum>(name, device, student),
                    "the student");

  std::map<std::string, Tensor<const Sum, 1, Device>> learnt;
  detail::read_parameters<Sum, Device>(student, [&](const std::string& key, const auto& values) {
    learnt.emplace(key, values.template reshape<1>({values.size()}));
  });
  const double kept = std::min(1 - 1 / static_cast<double>(optimizer.steps()), max_decay);
  detail::update_parameters<Sum, Device>(
      teacher, [&](const std::string& key, const auto& old, const auto& values) {
        detail::Operands<Device> operands(name, values.device());
        operands.add("the student is", learnt.at(key).device());
        detail::run_each(values.device(), values.size(),
                         detail::Blend<Sum>{static_cast<Sum>(kept), static_cast<Sum>(1 - kept),
                                            old.data(), learnt.at(key).data(), values.data()});
        return true;
      });
}

}  // namespace spvox

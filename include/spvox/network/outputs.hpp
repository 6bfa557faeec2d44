// What a `Network` gives: tensors whose kind and rank only its file knows.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "spvox/sparse/sparse_tensor.hpp"

namespace spvox {

/// A sparse tensor or a dense one. Asking for what it is not throws `InvalidArgument`.
template <class T, DevicePolicy Device>
class NetworkTensor {
 public:
  /// Those of its grid, or 0 if it is dense.
  [[nodiscard]] int dimensions() const { return sparse_ ? cells_.value()->grid.dimensions() : 0; }

  /// That of the dense tensor, or of the features.
  [[nodiscard]] const std::vector<std::int64_t>& shape() const { return shape_; }

  /// The first extent that is in use. It is less than the shape's only for features under a
  /// capacity, and only then does this wait.
  [[nodiscard]] std::int64_t rows() const {
    return cells_ ? detail::fetch_count(device_, cells_->rows()) : shape_[0];
  }

  /// All elements of that shape, in row-major order.
  [[nodiscard]] Tensor<T, 1, Device> values() const {
    detail::require_unmoved("NetworkTensor", !shape_.empty());
    return values_();
  }

  /// `[shape()[0], 1 + dimensions()]`, if it is sparse.
  [[nodiscard]] const Tensor<const std::int32_t, 2, Device>& indices() const {
    if (!sparse_) refuse("indices()");
    return cells_.value().indices();
  }

  template <int Dim>
  [[nodiscard]] SparseTensor<T, Dim, Device> sparse() const {
    if (dimensions() != Dim) refuse(detail::text("sparse<", Dim, ">()"));
    return {values().template reshape<2>({shape_[0], shape_[1]}),
            detail::typed<Dim>(detail::Cells<Device>{cells_.value().set, checks_})};
  }

  template <int Rank>
  [[nodiscard]] Tensor<T, Rank, Device> dense() const {
    if (sparse_ || std::ssize(shape_) != Rank) refuse(detail::text("dense<", Rank, ">()"));
    Shape<Rank> shape;
    std::ranges::copy(shape_, shape.begin());
    return values().template reshape<Rank>(shape);
  }

 private:
  friend detail::Access;

  NetworkTensor(const Device& device, std::function<Tensor<T, 1, Device>()> values,
                std::vector<std::int64_t> shape, std::optional<detail::Cells<Device>> cells,
                bool sparse, detail::PendingChecks checks)
      : device_(device),
        values_(std::move(values)),
        shape_(std::move(shape)),
        cells_(std::move(cells)),
        sparse_(sparse),
        checks_(std::move(checks)) {}

  [[noreturn]] void refuse(const std::string& call) const {
    detail::fail("NetworkTensor", call, " does not fit this tensor; use ",
                 sparse_ ? "sparse<" : "dense<", sparse_ ? dimensions() : std::ssize(shape_),
                 ">()");
  }

  Device device_;
  std::function<Tensor<T, 1, Device>()> values_;
  std::vector<std::int64_t> shape_;
  std::optional<detail::Cells<Device>> cells_;  // if it has a row for each
  bool sparse_;
  detail::PendingChecks checks_;
};

/// The outputs of one pass: pairs of a name and a tensor, in the file's order.
template <class T, DevicePolicy Device>
class NetworkOutputs {
  using List = std::vector<std::pair<std::string, NetworkTensor<T, Device>>>;

 public:
  /// Throws `InvalidArgument` for a name that the file lacks.
  [[nodiscard]] const NetworkTensor<T, Device>& operator[](std::string_view name) const {
    std::vector<std::string_view> names;
    for (const auto& [own, tensor] : list_) {
      if (own == name) return tensor;
      names.push_back(own);
    }
    detail::fail("NetworkOutputs", "there is no output '", name, "'; use one of ", names);
  }

  [[nodiscard]] auto begin() const { return list_.begin(); }
  [[nodiscard]] auto end() const { return list_.end(); }

  /// As `Coordinates::check`, for the whole pass. So are the coordinates of a sparse output.
  void check() const {
    detail::require_unmoved("NetworkOutputs", !list_.empty());
    const NetworkTensor<T, Device>& any = list_.front().second;
    detail::Access::checks(any).raise_first(any.values().device());
  }

 private:
  friend detail::Access;

  explicit NetworkOutputs(List list) : list_(std::move(list)) {}

  List list_;
};

}  // namespace spvox

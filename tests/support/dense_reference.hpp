// The references for convolution and pooling: loops in double over every cell of a dense grid. They
// share no code with the library, and take their dimension at run time.
#pragma once

#include <vector>

namespace test {

struct Cells {
  std::vector<int> shape;
  int batch_size = 1;
  std::vector<int> indices{};  // [rows, 1 + dimensions]

  [[nodiscard]] int rows() const { return static_cast<int>(indices.size() / (1 + shape.size())); }
  friend bool operator==(const Cells&, const Cells&) = default;
};

struct Geometry {
  std::vector<int> kernel;
  std::vector<int> stride;
  std::vector<int> padding;
  std::vector<int> dilation;
  std::vector<int> output_padding{};
};

struct DensePairs {
  Cells output;
  int taps = 1;
  std::vector<int> neighbors{};  // [output rows, taps]: an input row, or -1
};

/// It ignores the stride and the padding.
DensePairs submanifold_pairs(const Cells& input, Geometry geometry);

DensePairs regular_pairs(const Cells& input, const Geometry& geometry);
DensePairs transposed_pairs(const Cells& input, const Geometry& geometry);
DensePairs inverse_pairs(const Cells& input, const Cells& target, const Geometry& geometry);

struct Weights {
  int in_channels;
  int out_channels;
  int groups;
  std::vector<double> weight;  // [out_channels, taps, in_channels / groups]
  std::vector<double> bias;    // may be empty
};

std::vector<double> convolved(const DensePairs& pairs, const std::vector<double>& features,
                              const Weights& weights);

/// The maximum, or else the mean.
std::vector<double> pooled(const DensePairs& pairs, const std::vector<double>& features,
                           int channels, bool maximum);

struct DenseGradients {
  std::vector<double> input;
  std::vector<double> weight{};
  std::vector<double> bias{};
};

DenseGradients convolved_back(const DensePairs& pairs, const std::vector<double>& features,
                              const Weights& weights, const std::vector<double>& gradient);

DenseGradients pooled_back(const DensePairs& pairs, const std::vector<double>& features,
                           int channels, bool maximum, const std::vector<double>& gradient);

}  // namespace test

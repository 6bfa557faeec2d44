// Each case mixes devices and must not compile. With no case defined, all is well.
#include "parts.hpp"

// NOLINTBEGIN(misc-use-internal-linkage): nothing calls this code
void mix([[maybe_unused]] Parts<Cpu>& cpu, [[maybe_unused]] Parts<Cuda>& gpu) {
#if defined(INPUT_AND_WEIGHTS)
  auto y = cpu.conv(gpu.x);
#elif defined(FEATURES_AND_INDICES)
  spvox::SparseTensor<float, 3, Cuda> y(gpu.x.features(), cpu.x.indices(), {8, 8, 8});
#elif defined(FEATURES_AND_COORDINATES)
  spvox::SparseTensor<float, 3, Cuda> y(cpu.x.features(), gpu.x.coordinates());
#elif defined(RESIDUAL)
  auto y = gpu.conv(gpu.x, {.residual = cpu.x});
#elif defined(FUSED_NORM)
  auto y = gpu.conv(gpu.x, {.norm = cpu.norm});
#elif defined(NORM)
  auto y = gpu.norm(cpu.x);
#elif defined(ASSIGNMENT)
  cpu.x = gpu.x;
#elif defined(SET_WEIGHT)
  gpu.conv.set_weight(cpu.conv.weight());
#elif defined(SEQUENTIAL)
  auto y = spvox::Sequential{gpu.conv, cpu.norm}(gpu.x);
#elif defined(MODEL)
  auto y = cpu.model(gpu.x);
#elif defined(ADD)
  auto y = spvox::add(gpu.x, cpu.x);
#elif defined(CONCATENATE)
  auto y = spvox::concatenate(gpu.x, gpu.x, cpu.x);
#elif defined(ADD_UNION)
  auto y = spvox::add_union(gpu.x, cpu.x);
#elif defined(PRUNE)
  auto y = spvox::prune(gpu.x, cpu.rows);
#elif defined(GATHER_ROWS)
  auto y = spvox::gather_rows(gpu.x.features(), cpu.rows);
#elif defined(EMBEDDING)
  auto y = gpu.embedding(cpu.rows);
#elif defined(FIND_ROWS)
  auto y = spvox::find_rows(gpu.x.coordinates(), cpu.x.indices());
#elif defined(FEATURES_AT)
  auto y = spvox::features_at(gpu.x, cpu.x.indices());
#elif defined(MERGE)
  auto y = spvox::merge_duplicates(gpu.x.features(), cpu.x.indices(), gpu.x.shape(), 1,
                                   spvox::Merge::sum);
#elif defined(POINTS)
  auto y = spvox::voxels_to_points(gpu.x, cpu.voxels);
#elif defined(INVERSE_TARGET)
  auto y = gpu.inverse(gpu.x, cpu.x.coordinates());
#elif defined(LINEAR)
  auto y = cpu.linear(gpu.x);
#elif defined(LAYER_NORM)
  auto y = gpu.layer_norm(cpu.x.features());
#elif defined(UNET)
  auto y = gpu.unet(cpu.x);
#elif defined(DENSE_INTO)
  gpu.x.dense_into(cpu.x.dense());
#elif defined(POINT_COUNT)
  auto y = spvox::PointRecords(gpu.x.features()).with_count(cpu.rows);
#elif defined(PAIRS)
  auto y = spvox::convolve(gpu.x, cpu.pairs, gpu.weight);
#elif defined(PACKED_WEIGHT)
  auto y = spvox::convolve(gpu.x, gpu.pairs, cpu.weight);
#elif defined(OUTPUT)
  spvox::pool_into(gpu.x, gpu.pairs, spvox::Reduction::max, cpu.x.features());
#elif defined(NORM_PARAMETERS)
  auto y = spvox::layer_norm(gpu.x, {cpu.norm.weight(), gpu.norm.bias()});
#elif defined(BORROWED_PARAMETER)
  spvox::borrow_parameter(gpu.conv, "weight", cpu.conv.weight());
#elif defined(BOX_IOU)
  auto y = spvox::box_iou(gpu.x.features(), cpu.x.features(), spvox::Overlap::volume);
#elif defined(NMS)
  auto y = spvox::nms(gpu.x.features(), cpu.norm.weight(), 0.5F);
#elif defined(NETWORK)
  auto y = cpu.network(gpu.x);
#elif defined(MULTIPLY)
  auto y = spvox::multiply(gpu.x, cpu.x);
#elif defined(BROADCAST)
  auto y = spvox::broadcast(cpu.x.features(), gpu.x);
#elif defined(PAIRS_ONTO)
  auto y = spvox::pairs_onto(gpu.x.coordinates(), cpu.x.coordinates());
#elif defined(INTERPOLATE)
  auto y = spvox::interpolate(gpu.x, cpu.x.features());
#elif defined(GRADIENT)
  auto y = spvox::backward(gpu.conv, gpu.x, cpu.x.features());
#elif defined(TAPE)
  auto y = spvox::Tape(gpu.x.device(), cpu.conv);
#elif defined(TRACKED_INPUT)
  auto y = gpu.conv(cpu.tape.track(cpu.x));
#elif defined(LABELS)
  auto y = spvox::cross_entropy(gpu.tape.track(gpu.x), cpu.rows);
#elif defined(OPTIMIZER_GRADIENTS)
  gpu.optimizer.step(gpu.conv, cpu.gradients);
#elif defined(OPTIMIZER_MODEL)
  gpu.optimizer.step(cpu.conv, gpu.gradients);
#elif defined(TEACHER)
  spvox::update_teacher(cpu.conv, gpu.conv, gpu.optimizer);
#endif
}
// NOLINTEND(misc-use-internal-linkage)

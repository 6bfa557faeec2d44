/* The C interface of spvox: the functional layer on the caller's memory. Link `spvox::c`.
 *
 * A function that can fail returns a status, and on failure leaves its handle results as they were.
 * Handles may be shared by threads, and destroyed in any order; destroying null does nothing.
 * On a GPU a function only queues work on the device's stream, unless it says that it waits.
 */
#ifndef SPVOX_C_API_H
#define SPVOX_C_API_H

/* NOLINTBEGIN(modernize-*, performance-enum-size, readability-identifier-naming): this is C */
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* It grows when something is added. What is here never changes. */
#define SPVOX_C_API_VERSION 2

/* That of the library which was loaded. */
int32_t spvox_c_api_version(void);

/* The release, such as "1.1.0". */
const char* spvox_version(void);

/* As CMake names them, such as "75-real 90a", or "" for a build without CUDA. */
const char* spvox_cuda_architectures(void);

/* ---- Errors ---- */

typedef enum spvox_status {
  SPVOX_OK = 0,
  SPVOX_ERROR = 1, /* any that is not named below, such as one of the CUDA runtime */
  SPVOX_INVALID_ARGUMENT = 2,
  SPVOX_DEVICE_MISMATCH = 3,
  SPVOX_OUT_OF_MEMORY = 4,
  SPVOX_OVER_CAPACITY = 5,
  SPVOX_BAD_FILE = 6
} spvox_status;

/* The message of this thread's last failure. It is valid until the next one. */
const char* spvox_last_error(void);

/* ---- Devices ---- */

typedef struct spvox_device spvox_device;

/* Takes the place of a device's memory pool. Both functions may be called from any thread, until
 * the device and all that was made on it have been destroyed. On a GPU they act in stream order. */
typedef struct spvox_allocator {
  /* Sets `*memory` to a multiple of 16, or leaves it null if there is no room. */
  void (*allocate)(void** memory, size_t bytes, void* user);
  void (*deallocate)(void* memory, void* user);
  void* user;
} spvox_allocator;

/* `threads` counts the calling thread. `allocator` is copied, and may be null. */
spvox_status spvox_cpu_create(int32_t threads, const spvox_allocator* allocator,
                              spvox_device** device);

/* Borrows `stream`, a `cudaStream_t` of that GPU. Null is its default stream. */
spvox_status spvox_cuda_create(int32_t ordinal, void* stream, const spvox_allocator* allocator,
                               spvox_device** device);

/* A device on another `stream` of the same GPU, with the same pool or allocator. It makes nothing
 * on the GPU, so the stream may be one that is being captured. From then on, the work of a capture
 * on these devices does not wait for their other streams: launch its graph after those are done. */
spvox_status spvox_cuda_on_stream(const spvox_device* gpu, void* stream, spvox_device** device);

/* With `on`, the first convolution of each kind and size times its kernels, which waits; never in a
 * capture. No result changes. It holds for all streams of this GPU's handle. The CPU ignores it. */
spvox_status spvox_device_set_tuning(const spvox_device* device, int32_t on);

/* Whether its stream is being captured into a graph: 1 or 0. */
int32_t spvox_device_is_capturing(const spvox_device* device);

void spvox_device_destroy(spvox_device* device);

/* ---- Tensors ---- */

typedef enum spvox_type {
  SPVOX_INT32 = 0,
  SPVOX_FLOAT64 = 1,
  SPVOX_FLOAT32 = 2,
  SPVOX_TF32 = 3, /* a float, which a convolution rounds to 10 bits of fraction to multiply it */
  SPVOX_FLOAT16 = 4,
  SPVOX_BFLOAT16 = 5,
  SPVOX_INT64 = 6
} spvox_type;

/* Describes contiguous row-major memory on the device of a call, which must last until the work is
 * done. The floating-point types are feature types. Their sums are FLOAT32, but FLOAT64 for
 * FLOAT64.
 *
 * An output must have the exact shape of the result and memory of its own. It is overwritten. */
typedef struct spvox_tensor {
  void* data;
  int32_t type; /* a spvox_type */
  int32_t rank;
  int64_t shape[6];
} spvox_tensor;

/* ---- Coordinates ---- */

/* Cells in a batch of grids. They cache the pairs that are built from them. */
typedef struct spvox_coordinates spvox_coordinates;

typedef struct spvox_grid {
  int32_t dimensions; /* 1 to 4 */
  int32_t batch_size;
  int32_t shape[4];
} spvox_grid;

/* Copies `indices`, INT32 [rows, 1 + dimensions] with the batch index first. Rows keep their order.
 * Waits, and fails for a row outside the grid or two rows in one cell. */
spvox_status spvox_coordinates_create(const spvox_device* device, const spvox_tensor* indices,
                                      const spvox_grid* grid, spvox_coordinates** coordinates);

/* The same, but rows may share a cell, by the rule of `spvox::Repeats`. */
spvox_status spvox_repeated_coordinates_create(const spvox_device* device,
                                               const spvox_tensor* indices, const spvox_grid* grid,
                                               spvox_coordinates** coordinates);

/* Gives the distinct cells of such indices instead, sorted. Writes the cell
 * of each index to `cells`, INT32 [rows]. */
spvox_status spvox_coordinates_merge(const spvox_device* device, const spvox_tensor* indices,
                                     const spvox_grid* grid, const spvox_tensor* cells,
                                     spvox_coordinates** coordinates);

/* The first form without its wait. Only the first rows of `indices` are in use: as many as `count`,
 * INT32 [1], says. It keeps those before the first bad one, and leaves the error to
 * `spvox_coordinates_check`. */
spvox_status spvox_counted_coordinates_create(const spvox_device* device,
                                              const spvox_tensor* indices,
                                              const spvox_tensor* count, const spvox_grid* grid,
                                              spvox_coordinates** coordinates);

/* In the place of a grid, for signed cells. Each position is a multiple of the tensor stride. */
typedef struct spvox_no_grid {
  int32_t dimensions; /* 1 to 4 */
  int32_t batch_size;
  int32_t tensor_stride[4];
} spvox_no_grid;

/* For signed cells. Their grid is described as the smallest that holds them. */
spvox_status spvox_signed_coordinates_create(const spvox_device* device,
                                             const spvox_tensor* indices,
                                             const spvox_no_grid* options,
                                             spvox_coordinates** coordinates);
spvox_status spvox_signed_coordinates_merge(const spvox_device* device, const spvox_tensor* indices,
                                            const spvox_no_grid* options, const spvox_tensor* cells,
                                            spvox_coordinates** coordinates);

/* Writes INT32 [count]: the row at each of `cells`, INT32 [count, 1 + dimensions], or -1. */
spvox_status spvox_find_rows(const spvox_coordinates* coordinates, const spvox_tensor* cells,
                             const spvox_tensor* rows);

/* Gives the rows in use, for which it waits if the coordinates have a count or a capacity. */
spvox_status spvox_coordinates_describe(const spvox_coordinates* coordinates, int64_t* rows,
                                        spvox_grid* grid);

/* Gives the rows that every tensor on these coordinates has, which may be more than those in use.
 * The values of the others are unspecified. */
spvox_status spvox_coordinates_capacity(const spvox_coordinates* coordinates, int64_t* rows);

/* Fails with the first error that a call on the way to these coordinates left, since it did not
 * wait. Waits if there was such a call. */
spvox_status spvox_coordinates_check(const spvox_coordinates* coordinates);

/* Writes INT32 [rows, 1 + dimensions]. */
spvox_status spvox_coordinates_indices(const spvox_coordinates* coordinates,
                                       const spvox_tensor* indices);

void spvox_coordinates_destroy(spvox_coordinates* coordinates);

/* Tells, with no wait, whether indices that may have been changed still equal their copy. */
typedef struct spvox_watch spvox_watch;

/* It serves `device`, and those on other streams of its GPU. */
spvox_status spvox_watch_create(const spvox_device* device, spvox_watch** watch);

/* Compares `indices`, INT32 or INT64 [rows, columns], with `copy`, INT32 of that shape. */
spvox_status spvox_watch_compare(spvox_watch* watch, const spvox_device* device,
                                 const spvox_tensor* indices, const spvox_tensor* copy);

/* The first row that differed in the comparisons that have run since the last call, or -1. */
int64_t spvox_watch_take(spvox_watch* watch);

void spvox_watch_destroy(spvox_watch* watch);

/* ---- Indice pairs ---- */

/* Which input row each output reads through each tap. */
typedef struct spvox_pairs spvox_pairs;

typedef enum spvox_window_kind {
  SPVOX_SUBMANIFOLD = 0, /* reads only `kernel_size` and `dilation` */
  SPVOX_STRIDED = 1,     /* reads all but `output_padding` */
  SPVOX_TRANSPOSED = 2,
  SPVOX_INVERSE = 3 /* leads from the output of the strided window back to its input */
} spvox_window_kind;

/* Each array has a value for each dimension of the coordinates. */
typedef struct spvox_window {
  int32_t kind; /* a spvox_window_kind */
  int32_t kernel_size[4];
  int32_t stride[4];
  int32_t padding[4];
  int32_t dilation[4];
  int32_t output_padding[4];
} spvox_window;

/* Finds the pairs in the cache of `coordinates`, or builds them on their device. Building any but
 * submanifold pairs waits. For SPVOX_INVERSE, `coordinates` are the output. */
spvox_status spvox_pairs_create(const spvox_coordinates* coordinates, const spvox_window* window,
                                spvox_pairs** pairs);

/* The same with no wait. A strided or transposed window's output has room for `capacity` rows. If
 * it finds more, it keeps the first, and `spvox_coordinates_check` gives SPVOX_OVER_CAPACITY. */
spvox_status spvox_bounded_pairs_create(const spvox_coordinates* coordinates,
                                        const spvox_window* window, int32_t capacity,
                                        spvox_pairs** pairs);

/* Pairs that the caller lists, for a kernel of any shape. `neighbors` is INT32 [output rows, taps]:
 * a row below `input_rows`, or -1. A tap may read each input once. Their kernel has one axis, so a
 * weight is [out_channels, taps, channels / groups]. Waits. */
spvox_status spvox_listed_pairs_create(const spvox_device* device, const spvox_tensor* neighbors,
                                       int32_t input_rows, spvox_pairs** pairs);

/* A new handle on the cells of the output. Those of a strided or transposed window are sorted. */
spvox_status spvox_pairs_output(const spvox_pairs* pairs, spvox_coordinates** coordinates);

/* Writes INT32 [output rows, taps]: the input row that an output reads through a tap, or -1. */
spvox_status spvox_pairs_neighbors(const spvox_pairs* pairs, const spvox_tensor* neighbors);

/* A new handle on the same pairs, whose operators run on `device`: another stream of their GPU. */
spvox_status spvox_pairs_on_device(const spvox_pairs* pairs, const spvox_device* device,
                                   spvox_pairs** moved);

void spvox_pairs_destroy(spvox_pairs* pairs);

/* ---- MinkowskiEngine's geometry ----
 *
 * Output `u` reads input `u + offset`. The offsets of an axis start at 0, or are centred if there
 * is an odd number of them, and are multiples of the dilation and of the finer tensor stride. */

typedef struct spvox_kernel {
  int32_t size[4];
  int32_t dilation[4];
  int32_t from_zero; /* if not 0, an odd axis starts at 0 too */
} spvox_kernel;

/* With `t` as `stride` times the input's tensor stride: */
typedef enum spvox_new_cells {
  SPVOX_FLOOR = 0,    /* floor(c / t) * t of each cell; it needs no kernel */
  SPVOX_EXPANDED = 1, /* those c + offset that are multiples of t */
  SPVOX_GENERATED = 2 /* every c + offset, at the input's tensor stride divided by `stride` */
} spvox_new_cells;

/* Makes sorted cells of that `kind`. `stride` has a value for each dimension. Waits. */
spvox_status spvox_coordinates_derive(const spvox_coordinates* input, int32_t kind,
                                      const int32_t* stride, const spvox_kernel* kernel,
                                      spvox_coordinates** coordinates);

/* The pairs whose output is `target`. If `transposed` is not 0, input `c` goes to `c + offset`. The
 * coarser cells must not have the larger batch. */
spvox_status spvox_pairs_onto(const spvox_coordinates* input, const spvox_coordinates* target,
                              const spvox_kernel* kernel, int32_t transposed, spvox_pairs** pairs);

/* ---- Operators on the device of their pairs ----
 *
 * `input` is [input rows, channels], of a feature type that outputs and gradients share. */

/* `weight` is [out_channels, kernel..., channels / groups], of the input's type or that of its
 * sums. It is packed on every call. `bias` is [out_channels] of the type of the sums, or null. */
spvox_status spvox_convolve(const spvox_pairs* pairs, const spvox_tensor* input,
                            const spvox_tensor* weight, const spvox_tensor* bias, int32_t groups,
                            const spvox_tensor* output);

/* `gradient` is the output's. Computes those of the last three that are not null; the weight's and
 * the bias's have the type of the sums. */
spvox_status spvox_convolve_backward(const spvox_pairs* pairs, const spvox_tensor* input,
                                     const spvox_tensor* weight, int32_t groups,
                                     const spvox_tensor* gradient,
                                     const spvox_tensor* input_gradient,
                                     const spvox_tensor* weight_gradient,
                                     const spvox_tensor* bias_gradient);

/* A weight in the form that a device's kernels read. */
typedef struct spvox_weight spvox_weight;

/* Packs `values`, as `spvox_convolve` takes them or [out_channels, channels / groups], for features
 * of `type`. The input's gradient reads them again, so keep them, and pack anew when they change.
 */
spvox_status spvox_weight_pack(const spvox_device* device, const spvox_tensor* values, int32_t type,
                               int32_t groups, spvox_weight** weight);

void spvox_weight_destroy(spvox_weight* weight);

typedef enum spvox_activation {
  SPVOX_NO_ACTIVATION = 0,
  SPVOX_RELU = 1,
  SPVOX_LEAKY_RELU = 2
} spvox_activation;

/* What is applied to the sums, in this order, before they are stored. Any tensor may be null. The
 * first three are [out_channels], of the type of the sums. */
typedef struct spvox_steps {
  const spvox_tensor* bias;
  const spvox_tensor* scale; /* with `shift`, a norm from `spvox_fold_batch_norm` */
  const spvox_tensor* shift;
  const spvox_tensor* residual; /* like the output, and may be the output */
  int32_t activation;           /* a spvox_activation */
  double negative_slope;
} spvox_steps;

/* A convolution with a packed weight, and then `steps`, which may be null. With null `pairs` it is
 * a linear layer, on the weight's device. */
spvox_status spvox_multiply(const spvox_pairs* pairs, const spvox_tensor* input,
                            const spvox_weight* weight, const spvox_steps* steps,
                            const spvox_tensor* output);

/* Where gradients go; one that is null is not computed. Those of parameters have the type of the
 * sums. */
typedef struct spvox_gradients {
  const spvox_tensor* input;
  const spvox_tensor* weight;
  const spvox_tensor* bias;
} spvox_gradients;

/* Those of `spvox_multiply` with a bias and no other step. `gradient` is the output's. */
spvox_status spvox_multiply_backward(const spvox_pairs* pairs, const spvox_tensor* input,
                                     const spvox_weight* weight, const spvox_tensor* gradient,
                                     const spvox_gradients* gradients);

typedef enum spvox_reduction {
  SPVOX_MAX = 0,
  SPVOX_CLAMPED_MAX = 1, /* at least zero */
  SPVOX_MEAN = 2,
  SPVOX_SUM = 3
} spvox_reduction;

spvox_status spvox_pool(const spvox_pairs* pairs, const spvox_tensor* input, int32_t reduction,
                        const spvox_tensor* output);

/* The gradient of a maximum goes to the first tap that holds it. */
spvox_status spvox_pool_backward(const spvox_pairs* pairs, const spvox_tensor* input,
                                 int32_t reduction, const spvox_tensor* gradient,
                                 const spvox_tensor* input_gradient);

/* Writes [batch_size, channels]: the reduction of each sample's rows, or zeros if it has none. */
spvox_status spvox_global_pool(const spvox_coordinates* coordinates, const spvox_tensor* input,
                               int32_t reduction, const spvox_tensor* output);

/* The gradient of a maximum goes to the first row that holds it. */
spvox_status spvox_global_pool_backward(const spvox_coordinates* coordinates,
                                        const spvox_tensor* input, int32_t reduction,
                                        const spvox_tensor* gradient,
                                        const spvox_tensor* input_gradient);

/* ---- Norms ----
 *
 * `input` is [rows, channels], and all its rows count. An output may be the input. Parameters and
 * statistics are [channels], of the type of the sums. */

typedef struct spvox_norm {
  const spvox_tensor* weight;
  const spvox_tensor* bias;
  double eps;
} spvox_norm;

typedef struct spvox_statistics {
  const spvox_tensor* mean;
  const spvox_tensor* variance; /* of a batch, the biased one */
} spvox_statistics;

spvox_status spvox_batch_statistics(const spvox_device* device, const spvox_tensor* input,
                                    const spvox_statistics* statistics);

/* Moves `running` towards the `statistics` of `input` by the share `momentum`, as PyTorch does. */
spvox_status spvox_update_running_statistics(const spvox_device* device, const spvox_tensor* input,
                                             const spvox_statistics* statistics, double momentum,
                                             const spvox_statistics* running);

spvox_status spvox_batch_norm(const spvox_device* device, const spvox_tensor* input,
                              const spvox_norm* norm, const spvox_statistics* statistics,
                              const spvox_tensor* output);

/* `training` is not 0 if the statistics are those of `input`. */
spvox_status spvox_batch_norm_backward(const spvox_device* device, const spvox_tensor* input,
                                       const spvox_norm* norm, const spvox_statistics* statistics,
                                       int32_t training, const spvox_tensor* gradient,
                                       const spvox_gradients* gradients);

/* Writes that norm as `x * scale + shift`. */
spvox_status spvox_fold_batch_norm(const spvox_device* device, const spvox_norm* norm,
                                   const spvox_statistics* statistics, const spvox_tensor* scale,
                                   const spvox_tensor* shift);

spvox_status spvox_layer_norm(const spvox_device* device, const spvox_tensor* input,
                              const spvox_norm* norm, const spvox_tensor* output);

spvox_status spvox_layer_norm_backward(const spvox_device* device, const spvox_tensor* input,
                                       const spvox_norm* norm, const spvox_tensor* gradient,
                                       const spvox_gradients* gradients);

/* ---- Operators without pairs ---- */

/* Row `r` of `sums` is the sum of the rows of `values` whose entry in `targets`, INT32 [rows], is
 * `r`. The order of the sum is fixed. A target outside `sums` is left out. */
spvox_status spvox_sum_rows(const spvox_device* device, const spvox_tensor* values,
                            const spvox_tensor* targets, const spvox_tensor* sums);

typedef enum spvox_side {
  SPVOX_TOP = 0,
  SPVOX_BOTTOM = 1,
  SPVOX_LEFT = 2,
  SPVOX_RIGHT = 3
} spvox_side;

/* The running maximum of `map`, [batch, channels, height, width], towards one side. */
spvox_status spvox_corner_pool(const spvox_device* device, const spvox_tensor* map, int32_t side,
                               const spvox_tensor* output);

spvox_status spvox_corner_pool_backward(const spvox_device* device, const spvox_tensor* map,
                                        int32_t side, const spvox_tensor* gradient,
                                        const spvox_tensor* map_gradient);

/* Arrays are in x, y, z order. The first points of a voxel, and the first voxels, are kept. */
typedef struct spvox_voxel_options {
  float voxel_size[3];
  float range_min[3];
  float range_max[3];
  int32_t max_points;
  int32_t max_voxels;
} spvox_voxel_options;

/* Voxelizes `points`, FLOAT32 [points, channels] with x, y and z first. Waits, and sets `*rows`.
 *
 * It writes that many sorted rows to the start of `indices`, INT32 [any, 4] of batch, z, y, x; of
 * `voxels`, FLOAT32 [any, max_points, channels] padded with zeros; and of `counts`, INT32 [any].
 * The lesser of `max_voxels` and the number of points is always enough room. `point_rows`,
 * INT32 [points], gets the row of each point's voxel, or -1. */
spvox_status spvox_voxelize(const spvox_device* device, const spvox_tensor* points,
                            const spvox_voxel_options* options, const spvox_tensor* indices,
                            const spvox_tensor* voxels, const spvox_tensor* counts,
                            const spvox_tensor* point_rows, int64_t* rows);

/* ---- Boxes ----
 *
 * Boxes are FLOAT32 or FLOAT64 [count, 7] or wider: the middle x, y, z, the sides along and across
 * the heading and on z, and the yaw. One with a side that is not above zero, or with a value that
 * is not finite, overlaps nothing. */

typedef enum spvox_overlap { SPVOX_BIRDS_EYE_VIEW = 0, SPVOX_VOLUME = 1 } spvox_overlap;

/* Writes FLOAT32 [count of a, count of b]: the intersection over the union of each pair. */
spvox_status spvox_box_iou(const spvox_device* device, const spvox_tensor* a, const spvox_tensor* b,
                           int32_t overlap, const spvox_tensor* result);

/* Greedy suppression by the IoU seen from above. `scores` is [count] of either type. Fills `kept`,
 * INT32 [1 or more], with the rows of the best boxes that are left, and then with -1. */
spvox_status spvox_nms(const spvox_device* device, const spvox_tensor* boxes,
                       const spvox_tensor* scores, float threshold, const spvox_tensor* kept);

/* ---- Networks from ONNX files ---- */

typedef struct spvox_network spvox_network;

/* Each flag is 0 or 1, and means what it does in `spvox::NetworkOptions`. */
typedef struct spvox_network_options {
  int32_t type; /* of the features: SPVOX_FLOAT32, SPVOX_FLOAT16 or SPVOX_BFLOAT16 */
  int32_t any_shape;
  int32_t bounded;
  int32_t int8;
} spvox_network_options;

/* Loads the `size` bytes of a file, which it does not keep. Fails with SPVOX_BAD_FILE for one that
 * cannot run, and with SPVOX_INVALID_ARGUMENT in a library that was built without protozero. */
spvox_status spvox_network_load(const spvox_device* device, const void* file, size_t size,
                                const spvox_network_options* options, spvox_network** network);

/* Gives what its input must have: a `grid`, or for signed cells `no_grid`. The other gets 0
 * dimensions. The batch size is 1, but any will do. */
spvox_status spvox_network_describe(const spvox_network* network, int32_t* channels,
                                    spvox_grid* grid, spvox_no_grid* no_grid);

void spvox_network_destroy(spvox_network* network);

/* The results of one pass, which own their memory on the device. */
typedef struct spvox_outputs spvox_outputs;

/* Memory of yours for the output of this name, of any shape that holds enough elements. */
typedef struct spvox_target {
  const char* name;
  spvox_tensor memory;
} spvox_target;

/* Runs on the device of `coordinates`, and writes the outputs that the `count` `targets` name
 * there. Waits once for each node that finds rows, unless the network is `bounded`. */
spvox_status spvox_network_run(const spvox_network* network, const spvox_coordinates* coordinates,
                               const spvox_tensor* features, const spvox_target* targets,
                               int32_t count, spvox_outputs** outputs);

/* Its pointers last as long as the outputs do. */
typedef struct spvox_output {
  const char* name;
  const void* values; /* of the network's type */
  int32_t rank;
  int64_t shape[8];
  int32_t dimensions;     /* those of a sparse output's grid, or 0 for a dense one */
  const int32_t* indices; /* if it is sparse, [shape[0], 1 + dimensions] */
} spvox_output;

int32_t spvox_outputs_count(const spvox_outputs* outputs);

/* If `rows` is not null, it gets the part of `shape[0]` that is in use. That waits if the network
 * is `bounded`. */
spvox_status spvox_outputs_get(const spvox_outputs* outputs, int32_t index, spvox_output* output,
                               int64_t* rows);

/* As `spvox_coordinates_check`, for the whole pass. */
spvox_status spvox_outputs_check(const spvox_outputs* outputs);

void spvox_outputs_destroy(spvox_outputs* outputs);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*, performance-enum-size, readability-identifier-naming) */

#endif

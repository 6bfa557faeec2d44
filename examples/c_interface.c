/* A strided convolution and its gradients through the C interface, on the program's own memory. */
#include <spvox/c_api.h>
#include <stdio.h>
#include <stdlib.h>

static void check(spvox_status status) {
  if (status == SPVOX_OK) return;
  fprintf(stderr, "%s\n", spvox_last_error());
  exit(EXIT_FAILURE);
}

int main(void) {
  int32_t indices[3][2] = {{0, 5}, {0, 0}, {0, 1}}; /* the sample, and a position on a line */
  float x[3] = {4, 1, 2};
  float weight[2] = {1, 10};
  float y[2];
  float dw[2];
  const spvox_tensor index_view = {indices, SPVOX_INT32, 2, {3, 2}};
  const spvox_tensor x_view = {x, SPVOX_FLOAT32, 2, {3, 1}};
  const spvox_tensor weight_view = {weight, SPVOX_FLOAT32, 3, {1, 2, 1}};
  const spvox_tensor y_view = {y, SPVOX_FLOAT32, 2, {2, 1}};
  const spvox_tensor dw_view = {dw, SPVOX_FLOAT32, 3, {1, 2, 1}};
  const spvox_grid grid = {.dimensions = 1, .batch_size = 1, .shape = {8}};
  const spvox_window window = {SPVOX_STRIDED, .kernel_size = {2}, .stride = {2}, .dilation = {1}};

  spvox_device* cpu = NULL;
  spvox_coordinates* cells = NULL;
  spvox_pairs* pairs = NULL;
  check(spvox_cpu_create(1, NULL, &cpu));
  check(spvox_coordinates_create(cpu, &index_view, &grid, &cells));
  check(spvox_pairs_create(cells, &window, &pairs));
  check(spvox_convolve(pairs, &x_view, &weight_view, NULL, 1, &y_view));
  /* For half the sum of squares, the output is its own gradient. */
  check(spvox_convolve_backward(pairs, &x_view, &weight_view, 1, &y_view, NULL, &dw_view, NULL));
  printf("output %g %g, weight gradient %g %g\n", y[0], y[1], dw[0], dw[1]);

  spvox_pairs_destroy(pairs);
  spvox_coordinates_destroy(cells);
  spvox_device_destroy(cpu);
  return EXIT_SUCCESS;
}

// The functions that `spvox::compiled` holds: between them, they launch every kernel.
//
// Each list calls `F(function<arguments>)`. compiled.hpp declares them, so that a program compiles
// none of them, and src/compiled defines them. A function must not be overloaded, inline or of a
// deduced type to be listed.
#pragma once

// NOLINTBEGIN(bugprone-macro-parentheses, readability-identifier-naming): they take and name types
// clang-format off
#define SPVOX_DECLARE_INSTANCE(...) extern template decltype(__VA_ARGS__) __VA_ARGS__;
#define SPVOX_DEFINE_INSTANCE(...) template decltype(__VA_ARGS__) __VA_ARGS__;

// The build of the Python package leaves out what that never calls. Its `Network` has no double.
#ifdef SPVOX_PYTHON_ONLY
#define SPVOX_BEYOND_PYTHON(...)
#else
#define SPVOX_BEYOND_PYTHON(...) __VA_ARGS__
#endif
#define SPVOX_FOR_NETWORK(T, ...) SPVOX_FOR_NETWORK_##T(__VA_ARGS__)
#define SPVOX_FOR_NETWORK_float(...) __VA_ARGS__
#define SPVOX_FOR_NETWORK_Half(...) __VA_ARGS__
#define SPVOX_FOR_NETWORK_double SPVOX_BEYOND_PYTHON
#define SPVOX_FOR_NETWORK_Tf32(...) __VA_ARGS__
#define SPVOX_FOR_NETWORK_BFloat16(...) __VA_ARGS__

#define SPVOX_INTEGER_INSTANCES(F, Integer, Device) \
  F(select_unmasked<Integer, Device>) \
  F(convert_elements<std::int32_t, Integer, Device>) \
  F(convert_elements<std::int64_t, Integer, Device>) \
  F(convert_elements<float, Integer, Device>)

#define SPVOX_SELECTION_INSTANCES(F, T, Device) \
  F(select_unmasked<T, Device>) \
  F(select_occupied<T, Device>)

/// Points, coordinates, pairs and boxes: all that sorts or scans.
#define SPVOX_CELL_INSTANCES(F, Device) \
  F(cells_from_indices<Device>) \
  F(cells_from_counted_indices<Device>) \
  F(cells_without_wait<Device>) \
  F(run_each<PadRows, Device>) \
  F(run_each<KeepFaults, Device>) \
  F(find_inverse_pairs<Device>) \
  F(table_of<Device>) \
  F(reversed_table<Device>) \
  F(list_members<Device>) \
  F(search_cells<Device>) \
  F(united_cells<Device>) \
  F(fit_grid<Device>) \
  F(find_reached<Device>) \
  F(find_pairs_between<Device>) \
  F(listed_pairs<Device>) \
  F(merge_cells<Device>) \
  F(segments_of_samples<Device>) \
  F(cells_from_keys<std::uint32_t, Device>) \
  F(find_pairs<ConvKind::submanifold, Device>) \
  F(find_pairs<ConvKind::regular, Device>) \
  F(find_pairs<ConvKind::transposed, Device>) \
  F(prepare_pairs<Device>) \
  F(run_each<ProjectCells, Device>) \
  F(run_each<MoveIndices, Device>) \
  F(rank_keys<Device>) \
  F(run_each<PairwiseIou<float>, Device>) \
  F(run_each<PairwiseIou<double>, Device>) \
  F(suppress_boxes<float, Device>) \
  F(suppress_boxes<double, Device>) \
  F(run_each<CompareIndices<std::int32_t>, Device>) \
  F(run_each<CompareIndices<std::int64_t>, Device>) \
  F(list_neighbors<Device>) \
  F(allocate_elements<Device>) \
  F(segments_of_indices<std::int32_t, Device>) \
  F(take_rows<std::int32_t, std::int32_t, std::int32_t, Device>) \
  F(cells_with_repeats<Device>) \
  F(run_each<NameFirstRows, Device>) \
  F(run_each<FindCorners<float>, Device>) \
  F(run_each<FindCorners<double>, Device>) \
  F(group_points<float, Device>) \
  F(group_points<double, Device>) \
  F(find_voxels<float, Device>) \
  F(find_voxels<double, Device>) \
  SPVOX_BEYOND_PYTHON( \
    F(kept_cells<Device>) \
    F(padded_cells<Device>) \
    SPVOX_INTEGER_INSTANCES(F, bool, Device) \
    SPVOX_INTEGER_INSTANCES(F, std::uint8_t, Device) \
    SPVOX_INTEGER_INSTANCES(F, std::int32_t, Device) \
    SPVOX_INTEGER_INSTANCES(F, std::int64_t, Device) \
    SPVOX_SELECTION_INSTANCES(F, double, Device) \
    SPVOX_SELECTION_INSTANCES(F, float, Device) \
    SPVOX_SELECTION_INSTANCES(F, Tf32, Device) \
    SPVOX_SELECTION_INSTANCES(F, Half, Device) \
    SPVOX_SELECTION_INSTANCES(F, BFloat16, Device) \
    F(voxelize_clouds<Device>) \
    F(voxelize_records<Device>) \
    F(run_each<UnpackRecords, Device>) \
    F(floor_positions<Device>) \
    F(label_rows<Device>) \
    F(run_each<SplitPlaces, Device>) \
    F(run_each<CollectBoxes, Device>) \
    F(check_row_indices<std::int32_t, Device>) \
    F(check_row_indices<std::int64_t, Device>) \
    F(segments_of_indices<std::int64_t, Device>) \
    F(take_rows<std::int32_t, std::int32_t, std::int64_t, Device>) \
    F(convert_elements<std::int32_t, float, Device>))

#ifdef SPVOX_PYTHON_ONLY
#define SPVOX_CONVERSION_INSTANCES(F, T, Device) \
  F(convert_elements<T, float, Device>) \
  F(convert_elements<T, Half, Device>) \
  F(write_planes<T, T, Device>)
#else
#define SPVOX_CONVERSION_TO(F, T, To, Device) \
  F(convert_elements<To, T, Device>) \
  F(write_planes<T, To, Device>) \
  F(write_dense<T, To, Device>)
#define SPVOX_CONVERSION_INSTANCES(F, T, Device) \
  SPVOX_CONVERSION_TO(F, T, double, Device) \
  SPVOX_CONVERSION_TO(F, T, float, Device) \
  SPVOX_CONVERSION_TO(F, T, Tf32, Device) \
  SPVOX_CONVERSION_TO(F, T, Half, Device) \
  SPVOX_CONVERSION_TO(F, T, BFloat16, Device)
#endif

#define SPVOX_ACTIVATION_INSTANCES(F, T, Formula, Device) \
  F(map_values<T, Formula<Accumulator<T>>, Device>) \
  SPVOX_BEYOND_PYTHON(F(map_gradients<T, Formula<Accumulator<T>>, Device>))

#define SPVOX_INDEX_INSTANCES(F, T, Index, Device) \
  F(take_rows<T, T, Index, Device>) \
  SPVOX_BEYOND_PYTHON( \
    F(scatter_sum<T, T, Index, Device>) \
    F(mean_entropy<T, Index, Device>) \
    F(entropy_slopes<T, Index, Device>))

#define SPVOX_FEATURE_INSTANCES(F, T, Device) \
  F(read_steps<T, Device>) \
  F(read_weight<T, Device>) \
  F(apply_filter<TypesOf<T>, Device>) \
  F(parameter_gradients<T, Device>) \
  F(input_gradient<T, Device>) \
  F(pack_values<T, T, Device>) \
  F(pool_rows<T, Device>) \
  F(pool_gradient<T, Device>) \
  F(pool_samples<T, Device>) \
  F(unpool_samples<T, Device>) \
  F(blend_corners<T, Device>) \
  F(scan_corners<T, Device>) \
  F(run_each<ScanBackward<T>, Device>) \
  F(run_each<KeyScores<T>, Device>) \
  F(filter_onto_rows<T, Device>) \
  F(centre_gradient<T, Device>) \
  F(pack_for_training<T, Device>) \
  F(run_each<FoldNorms<T>, Device>) \
  F(sum_by_cell<T, T, Device>) \
  F(pool_repeats<T, Device>) \
  F(pool_repeats_gradient<T, Device>) \
  F(normalize_groups<T, Device>) \
  SPVOX_FOR_NETWORK(T, \
    SPVOX_CONVERSION_INSTANCES(F, T, Device) \
    SPVOX_ACTIVATION_INSTANCES(F, T, GeluFormula, Device) \
    SPVOX_ACTIVATION_INSTANCES(F, T, SiluFormula, Device) \
    SPVOX_ACTIVATION_INSTANCES(F, T, SigmoidFormula, Device) \
    SPVOX_INDEX_INSTANCES(F, T, std::int32_t, Device) \
    F(run_epilogue<T, Device>) \
    F(normalize_rows<T, Device>) \
    F(softmax_rows<T, Device>) \
    F(apply_row_function<T, Device>) \
    F(copy_rows<T, Device>) \
    F(merge_rows<T, Device>) \
    F(combine_rows<T, Device>)) \
  SPVOX_BEYOND_PYTHON( \
    SPVOX_ACTIVATION_INSTANCES(F, T, ReluFormula, Device) \
    SPVOX_ACTIVATION_INSTANCES(F, T, LeakyFormula, Device) \
    SPVOX_INDEX_INSTANCES(F, T, std::int64_t, Device) \
    F(channel_moments<T, Device>) \
    F(batch_norm_gradients<T, Device>) \
    F(normalize_rows_backward<T, Device>) \
    F(add_rows<T, Device>) \
    F(scale_rows<T, Device>) \
    F(dot_rows<T, Device>) \
    F(add_gathered<T, Device>) \
    F(unmerge_rows<T, Device>) \
    F(gather_from_dense<T, Device>) \
    F(drop_values<T, Device>) \
    F(run_each<FindLargest<T>, Device>) \
    F(run_each<DecodeHead<T>, Device>) \
    F(mean_square<T, Device>) \
    F(mean_square_slopes<T, Device>))

/// A feature type that is also that of parameters.
#define SPVOX_WIDE_INSTANCES(F, T, Device) \
  SPVOX_FEATURE_INSTANCES(F, T, Device) \
  F(run_each<SetSampleTerms<T>, Device>) \
  SPVOX_BEYOND_PYTHON( \
    F(fold_norm<T, Device>) \
    F(initial_norm<T, Device>) \
    F(uniform_parameter<T, Device>) \
    F(clip_rows<T, Device>) \
    F(run_each<BlendStatistics<T>, Device>) \
    F(run_each<AddInto<T>, Device>) \
    F(run_each<Blend<T>, Device>) \
    F(run_each<ApplyRule<UpdateRule<SGDOptions, T>, T>, Device>) \
    F(run_each<ApplyRule<UpdateRule<AdamWOptions, T>, T>, Device>))

/// A feature type whose parameters are `float`.
#define SPVOX_NARROW_INSTANCES(F, T, Device) \
  SPVOX_FEATURE_INSTANCES(F, T, Device) \
  F(pack_values<T, float, Device>) \
  SPVOX_BEYOND_PYTHON( \
    F(take_rows<T, float, std::int32_t, Device>) \
    F(scatter_sum<float, T, std::int32_t, Device>) \
    F(take_rows<T, float, std::int64_t, Device>) \
    F(scatter_sum<float, T, std::int64_t, Device>))

#define SPVOX_INT8_INSTANCES(F, Device) \
  F(pack_int8<Device>) \
  F(apply_int8<Device>) \
  F(finish_int8<Device>) \
  F(spread_nan<Device>) \
  F(round_and_mark<float, Device>) \
  F(round_and_mark<Half, Device>)

#define SPVOX_SUM_INSTANCES(F, Sum) \
  F(run_vectorized<BandProduct<MultiplyAdd<Sum>>>) \
  F(run_vectorized<BandOuterProducts<Sum>>) \
  F(run_vectorized<BandEpilogue<Sum, Sum>>) \
  F(run_vectorized<BandReduction<Sum, Weighting<Sum>>>)

/// The inner loops are listed so that the linker cannot replace them with the copies, perhaps not
/// optimised, of a program that compiles another type.
#define SPVOX_HOST_INSTANCES(F) \
  SPVOX_SUM_INSTANCES(F, double) \
  SPVOX_SUM_INSTANCES(F, float) \
  F(widened<float, Half>) \
  F(widened<float, BFloat16>) \
  SPVOX_BEYOND_PYTHON( \
    F(widened<float, Tf32>) \
    F(load_cloud<Cpu>) \
    F(read_field_names<Cpu>))

#define SPVOX_ALL_INSTANCES(F, Device) \
  SPVOX_CELL_INSTANCES(F, Device) \
  SPVOX_INT8_INSTANCES(F, Device) \
  SPVOX_WIDE_INSTANCES(F, double, Device) \
  SPVOX_WIDE_INSTANCES(F, float, Device) \
  SPVOX_NARROW_INSTANCES(F, Tf32, Device) \
  SPVOX_NARROW_INSTANCES(F, Half, Device) \
  SPVOX_NARROW_INSTANCES(F, BFloat16, Device)
// clang-format on
// NOLINTEND(bugprone-macro-parentheses, readability-identifier-naming)

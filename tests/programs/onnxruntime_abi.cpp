// This compiles only if the operator library's declarations are those of ONNX Runtime's header.
#include <onnxruntime_c_api.h>

#include <cstddef>

#include "../../src/onnxruntime/abi.hpp"

using namespace spvox::ort;

constexpr std::size_t word = sizeof(void*);
static_assert(create_status.position * word == offsetof(OrtApi, CreateStatus));
static_assert(error_message.position * word == offsetof(OrtApi, GetErrorMessage));
static_assert(create_domain.position * word == offsetof(OrtApi, CreateCustomOpDomain));
static_assert(add_operator.position * word == offsetof(OrtApi, CustomOpDomain_Add));
static_assert(add_domain.position * word == offsetof(OrtApi, AddCustomOpDomain));
static_assert(tensor_data.position * word == offsetof(OrtApi, GetTensorMutableData));
static_assert(element_type.position * word == offsetof(OrtApi, GetTensorElementType));
static_assert(rank_of.position * word == offsetof(OrtApi, GetDimensionsCount));
static_assert(extents_of.position * word == offsetof(OrtApi, GetDimensions));
static_assert(type_and_shape.position * word == offsetof(OrtApi, GetTensorTypeAndShape));
static_assert(device_ordinal.position * word == offsetof(OrtApi, MemoryInfoGetId));
static_assert(real_attribute.position * word == offsetof(OrtApi, KernelInfoGetAttribute_float));
static_assert(integer_attribute.position * word == offsetof(OrtApi, KernelInfoGetAttribute_int64));
static_assert(text_attribute.position * word == offsetof(OrtApi, KernelInfoGetAttribute_string));
static_assert(get_input.position * word == offsetof(OrtApi, KernelContext_GetInput));
static_assert(get_output.position * word == offsetof(OrtApi, KernelContext_GetOutput));
static_assert(release_status.position * word == offsetof(OrtApi, ReleaseStatus));
static_assert(release_type_and_shape.position * word ==
              offsetof(OrtApi, ReleaseTensorTypeAndShapeInfo));
static_assert(compute_stream.position * word ==
              offsetof(OrtApi, KernelContext_GetGPUComputeStream));
static_assert(memory_info.position * word == offsetof(OrtApi, GetTensorMemoryInfo));
static_assert(has_setting.position * word == offsetof(OrtApi, HasSessionConfigEntry));
static_assert(get_setting.position * word == offsetof(OrtApi, GetSessionConfigEntry));

static_assert(offsetof(Operator, name) == offsetof(OrtCustomOp, GetName));
static_assert(offsetof(Operator, provider) == offsetof(OrtCustomOp, GetExecutionProviderType));
static_assert(offsetof(Operator, input_type) == offsetof(OrtCustomOp, GetInputType));
static_assert(offsetof(Operator, input_count) == offsetof(OrtCustomOp, GetInputTypeCount));
static_assert(offsetof(Operator, output_type) == offsetof(OrtCustomOp, GetOutputType));
static_assert(offsetof(Operator, output_count) == offsetof(OrtCustomOp, GetOutputTypeCount));
static_assert(offsetof(Operator, destroy) == offsetof(OrtCustomOp, KernelDestroy));
static_assert(offsetof(Operator, input_arity) == offsetof(OrtCustomOp, GetInputCharacteristic));
static_assert(offsetof(Operator, output_arity) == offsetof(OrtCustomOp, GetOutputCharacteristic));
static_assert(offsetof(Operator, input_memory) == offsetof(OrtCustomOp, GetInputMemoryType));
static_assert(offsetof(Operator, least_variadic_outputs) ==
              offsetof(OrtCustomOp, GetVariadicOutputMinArity));
static_assert(offsetof(Operator, variadic_outputs_are_alike) ==
              offsetof(OrtCustomOp, GetVariadicOutputHomogeneity));
static_assert(offsetof(Operator, create) == offsetof(OrtCustomOp, CreateKernelV2));
static_assert(offsetof(Operator, compute) == offsetof(OrtCustomOp, KernelComputeV2));

static_assert(static_cast<int>(Type::any) == ONNX_TENSOR_ELEMENT_DATA_TYPE_UNDEFINED);
static_assert(static_cast<int>(Type::float32) == ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT);
static_assert(static_cast<int>(Type::int32) == ONNX_TENSOR_ELEMENT_DATA_TYPE_INT32);
static_assert(static_cast<int>(Type::int64) == ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64);
static_assert(static_cast<int>(Type::float16) == ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT16);
static_assert(static_cast<int>(Arity::variadic) == INPUT_OUTPUT_VARIADIC);
static_assert(static_cast<int>(Memory::host) == OrtMemTypeCPUInput);
static_assert(static_cast<int>(Memory::provider) == OrtMemTypeDefault);
static_assert(static_cast<int>(Failure::other) == ORT_FAIL);
static_assert(static_cast<int>(Failure::invalid_argument) == ORT_INVALID_ARGUMENT);

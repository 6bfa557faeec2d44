// Offers the nodes to ONNX Runtime, for its CPU and CUDA providers.
#include <charconv>
#include <exception>
#include <iterator>
#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "nodes.hpp"
#include "spvox/detail/cpu/algorithms.hpp"

namespace spvox::ort {
namespace {

/// No exception may pass through the runtime.
template <class Body>
Status* status_of(const Api& api, const Body& body) {
  try {
    body();
    return nullptr;
  } catch (const InvalidArgument& error) {
    return api(create_status, Failure::invalid_argument, error.what());
  } catch (const std::exception& error) {
    return api(create_status, Failure::other, error.what());
  }
}

/// What `make()` gave for this key, as long as anything still holds it.
template <class Device, class Make>
std::shared_ptr<const Device> shared_device(int key, const Make& make) {
  static std::mutex mutex;
  static std::map<int, std::weak_ptr<const Device>> devices;
  const std::scoped_lock lock(mutex);
  auto device = devices[key].lock();
  if (!device) devices[key] = device = std::make_shared<const Device>(make());
  return device;
}

/// The nodes of all sessions share their threads and their memory pools.
class OnCpu {
 public:
  using Device = Cpu;
  static constexpr const char* provider = "CPUExecutionProvider";

  explicit OnCpu(int threads) : cpu_(shared_device<Cpu>(threads, [=] { return Cpu(threads); })) {
    detail::run_tasks(*cpu_, 2, [](std::int64_t) {});  // its threads start with the session
  }
  OnCpu(const OnCpu&) = delete;
  OnCpu& operator=(const OnCpu&) = delete;
  ~OnCpu() {
    if (cpu_.use_count() == 1) cpu_->release_cached_memory();
  }

  [[nodiscard]] Cpu device_for(const Call& /*call*/) const { return *cpu_; }

 private:
  std::shared_ptr<const Cpu> cpu_;
};

#ifdef SPVOX_COMPILED_CUDA
class OnCuda {
 public:
  using Device = Cuda;
  static constexpr const char* provider = "CUDAExecutionProvider";

  explicit OnCuda(int /*threads*/) {}

  /// The GPU of the first input, on the provider's stream.
  [[nodiscard]] Cuda device_for(const Call& call) {
    const MemoryInfo* memory = nullptr;
    int ordinal = 0;
    void* stream = nullptr;
    require(call.api, memory_info, call.value(0), &memory);
    require(call.api, device_ordinal, memory, &ordinal);
    require(call.api, compute_stream, call.context, &stream);
    const std::scoped_lock lock(mutex_);
    if (!gpu_) gpu_ = shared_device<Cuda>(ordinal, [=] { return Cuda(ordinal); });
    return gpu_->on_stream(static_cast<cudaStream_t>(stream));
  }

 private:
  std::mutex mutex_;
  std::shared_ptr<const Cuda> gpu_;
};
#endif

template <template <class> class AnyNode, class Place>
struct Registered : Operator {
  using Node = AnyNode<typename Place::Device>;

  struct Kernel {
    const Api& api;
    Place place;
    Node node;
  };

  int threads;

  explicit Registered(int count) : Operator{}, threads(count) {
    using Self = const Operator*;
    version = api_version;
    name = [](Self) { return Node::name; };
    provider = [](Self) { return Place::provider; };
    input_count = [](Self) { return std::size(Node::inputs); };
    input_type = [](Self, std::size_t i) { return Node::inputs[i].type; };
    input_memory = [](Self, std::size_t i) { return Node::inputs[i].memory; };
    input_arity = [](Self, std::size_t) { return Arity::required; };
    output_count = [](Self) { return std::size(Node::outputs); };
    output_type = [](Self, std::size_t i) { return Node::outputs[i]; };
    output_arity = [](Self, std::size_t i) {
      return Node::outputs[i] == Type::any ? Arity::variadic : Arity::required;
    };
    least_variadic_inputs = least_variadic_outputs = [](Self) { return 1; };
    variadic_inputs_are_alike = variadic_outputs_are_alike = [](Self) { return 0; };
    create = [](Self self, const Api* api, const KernelInfo* info, void** kernel) {
      return status_of(*api, [&] {
        *kernel = new Kernel{*api, Place(static_cast<const Registered*>(self)->threads),
                             Node({*api, info})};
      });
    };
    compute = [](void* made, KernelContext* context) {
      Kernel& kernel = *static_cast<Kernel*>(made);
      return status_of(kernel.api, [&] {
        const Call call{kernel.api, context, Node::name};
        kernel.node.run(call, kernel.place.device_for(call));
      });
    };
    destroy = [](void* kernel) { delete static_cast<Kernel*>(kernel); };
  }
};

/// The runtime borrows a domain and its operators for as long as any session lives, so they stay.
Domain* domain_for(const Api& api, int threads) {
  static std::mutex mutex;
  static std::map<int, Domain*> domains;
  const std::scoped_lock lock(mutex);
  if (domains.contains(threads)) return domains[threads];
  Domain* domain = nullptr;
  require(api, create_domain, "spvox", &domain);
  const auto add = [&](const Operator* added) { require(api, add_operator, domain, added); };
  const auto add_nodes = [&]<class Place>() {
    add(new Registered<Voxelize, Place>(threads));
    add(new Registered<SparseNetwork, Place>(threads));
    add(new Registered<RotatedNms, Place>(threads));
  };
  add_nodes.operator()<OnCpu>();
#ifdef SPVOX_COMPILED_CUDA
  add_nodes.operator()<OnCuda>();
#endif
  add(new Registered<Expect, OnCpu>(threads));
  return domains[threads] = domain;
}

/// The runtime does not tell an operator how many threads a session has.
int threads_of(const Api& api, const SessionOptions* options) {
  constexpr const char* key = "spvox.threads";
  int is_set = 0;
  require(api, has_setting, options, key, &is_set);
  if (is_set == 0) return detail::available_threads();
  const std::string given = text_of(api, get_setting, options, key);
  int threads = 0;
  if (std::from_chars(given.data(), given.data() + given.size(), threads).ptr !=
          given.data() + given.size() ||
      threads < 1)
    detail::fail("onnxruntime", key, " must be an integer of at least 1, got ", given);
  return threads;
}

}  // namespace
}  // namespace spvox::ort

// NOLINTNEXTLINE(readability-identifier-naming): the runtime looks for this name
extern "C" spvox::ort::Status* RegisterCustomOps(spvox::ort::SessionOptions* options,
                                                 const spvox::ort::ApiBase* base) {
  using namespace spvox::ort;
  const Api* api = base->api(api_version);
  if (!api) {
    return (*base->api(1))(create_status, Failure::other,
                           "spvox: its operators need ONNX Runtime 1.16 or later; upgrade that");
  }
  return status_of(*api, [&] {
    require(*api, add_domain, options, domain_for(*api, threads_of(*api, options)));
  });
}

// Devices, and the way from their allocations to the caller's functions.
#include <array>
#include <bit>
#include <cstddef>
#include <memory>
#include <mutex>
#include <new>
#include <type_traits>
#include <utility>

#include "call.hpp"

namespace spvox::c {
namespace {

template <class Device>
class CallersAllocator : public Allocator<Device> {
 public:
  explicit CallersAllocator(const spvox_allocator& functions) : functions_(functions) {}

  void* allocate(const Device& /*device*/, std::size_t bytes) override {
    void* memory = nullptr;
    functions_.allocate(&memory, bytes, functions_.user);
    return memory;
  }

  void deallocate(const Device& /*device*/, void* memory, std::size_t /*bytes*/) noexcept override {
    give_back(memory);
  }

 protected:
  void give_back(void* memory) const noexcept { functions_.deallocate(memory, functions_.user); }

 private:
  spvox_allocator functions_;
};

/// The CPU's threads take scratch memory for every band, and an interpreter would serve them one at
/// a time. So small blocks are kept for reuse. The lock is never held while the caller's code runs,
/// since a garbage collector may destroy a handle there; that rules out `std::pmr`'s pools.
class RecyclingAllocator : public CallersAllocator<Cpu> {
 public:
  using CallersAllocator::CallersAllocator;

  ~RecyclingAllocator() override {
    for (IdleBlock* block : idle_) {
      while (block) give_back(std::exchange(block, block->next));
    }
  }

  void* allocate(const Cpu& cpu, std::size_t bytes) override {
    const std::size_t bits = size_bits(bytes);
    if (bits >= idle_.size()) return CallersAllocator::allocate(cpu, bytes);
    if (const std::scoped_lock lock(mutex_); idle_[bits]) {
      return std::exchange(idle_[bits], idle_[bits]->next);
    }
    return CallersAllocator::allocate(cpu, std::size_t{1} << bits);
  }

  void deallocate(const Cpu& /*cpu*/, void* memory, std::size_t bytes) noexcept override {
    const std::size_t bits = size_bits(bytes);
    if (bits >= idle_.size()) return give_back(memory);
    const std::scoped_lock lock(mutex_);
    idle_[bits] = new (memory) IdleBlock{idle_[bits]};
  }

 private:
  struct IdleBlock {
    IdleBlock* next;
  };

  static std::size_t size_bits(std::size_t bytes) {
    return std::bit_width(detail::greater(bytes, sizeof(IdleBlock)) - 1);
  }

  std::mutex mutex_;
  std::array<IdleBlock*, 21> idle_{};  // by the power of two, up to 1 MiB
};

template <class Adapter>
std::shared_ptr<Adapter> adapt(const Call& call, const spvox_allocator* functions) {
  if (!functions) return nullptr;
  if (!functions->allocate || !functions->deallocate) {
    call.fail("an allocator needs both of its functions; give them, or no allocator");
  }
  return std::make_shared<Adapter>(*functions);
}

}  // namespace
}  // namespace spvox::c

using namespace spvox;
using namespace spvox::c;

spvox_status spvox_cpu_create(int32_t threads, const spvox_allocator* allocator,
                              spvox_device** device) {
  const Call call("cpu_create");
  return Call::run([&] {
    auto& result = call.given("the result", device);
    result = new spvox_device{Cpu(threads, adapt<RecyclingAllocator>(call, allocator))};
  });
}

spvox_status spvox_cuda_create(int32_t ordinal, [[maybe_unused]] void* stream,
                               [[maybe_unused]] const spvox_allocator* allocator,
                               [[maybe_unused]] spvox_device** device) {
  const Call call("cuda_create");
  return Call::run([&] {
#ifdef SPVOX_COMPILED_CUDA
    using Adapter = CallersAllocator<Cuda>;
    auto& result = call.given("the result", device);
    result = new spvox_device{
        Cuda(ordinal, static_cast<cudaStream_t>(stream), adapt<Adapter>(call, allocator))};
#else
    call.fail("cuda:", ordinal, " was asked for, but this library was built without CUDA; ",
              "build it again with nvcc on the PATH");
#endif
  });
}

spvox_status spvox_cuda_on_stream(const spvox_device* gpu, [[maybe_unused]] void* stream,
                                  [[maybe_unused]] spvox_device** device) {
  const Call call("cuda_on_stream");
  return call.visit(gpu, [&]<class Device>([[maybe_unused]] const Device& on) {
    if constexpr (std::is_same_v<Device, Cpu>) {
      call.fail("the CPU has no streams; give it a device of spvox_cuda_create");
    } else {
      auto& result = call.given("the result", device);
      result = new spvox_device{on.on_stream(static_cast<decltype(on.stream())>(stream))};
      gpu_state(on).graphs_come_later = true;
    }
  });
}

spvox_status spvox_device_set_tuning(const spvox_device* device, [[maybe_unused]] int32_t on) {
  return Call("device_set_tuning")
      .visit(device, [&]<class Device>([[maybe_unused]] const Device& gpu) {
        if constexpr (!std::is_same_v<Device, Cpu>) gpu.set_tuning(on != 0);
      });
}

int32_t spvox_device_is_capturing(const spvox_device* device) {
  bool capturing = false;
  if (device) Call("").visit(device, [&](const auto& on) { capturing = current_capture(on) != 0; });
  return capturing ? 1 : 0;
}

void spvox_device_destroy(spvox_device* device) { delete device; }

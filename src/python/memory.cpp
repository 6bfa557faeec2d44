// PyTorch's allocator, through the C functions that its compiled models call. They need neither
// Python nor its lock.
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <mutex>
#include <unordered_map>

#include "binding.hpp"

namespace spvox::python {
namespace {

class TorchMemory {
 public:
  TorchMemory(const std::vector<std::uintptr_t>& functions, int type, int index, nb::callable why)
      : explain(std::move(why)),
        empty_(reinterpret_cast<Empty*>(pointer_to(functions.at(0)))),
        data_(reinterpret_cast<Data*>(pointer_to(functions.at(1)))),
        delete_(reinterpret_cast<Delete*>(pointer_to(functions.at(2)))),
        byte_(reinterpret_cast<std::int32_t (*)()>(pointer_to(functions.at(3)))()),
        type_(type),
        index_(index) {}

  static void allocate(void** memory, std::size_t bytes, void* user) {
    auto& self = *static_cast<TorchMemory*>(user);
    *memory = self.take(static_cast<std::int64_t>(bytes));
    if (*memory) return;
    self.failed_bytes = bytes;
    failed = &self;
  }

  static void deallocate(void* memory, void* user) {
    auto& self = *static_cast<TorchMemory*>(user);
    std::unique_lock lock(self.mutex_);
    const auto block = self.tensors_.extract(memory);
    lock.unlock();
    self.delete_(block.mapped());
  }

  /// It waits here until the call has failed.
  static inline std::atomic<TorchMemory*> failed = nullptr;
  std::atomic<std::size_t> failed_bytes = 0;
  nb::callable explain;

 private:
  using Empty = std::int32_t(std::int64_t rank, const std::int64_t* shape,
                             const std::int64_t* strides, std::int32_t type,
                             std::int32_t device_type, std::int32_t device_index, void** tensor);
  using Data = std::int32_t(void* tensor, void** memory);
  using Delete = std::int32_t(void* tensor);

  void* take(std::int64_t bytes) {
    // CUDA serves the work of a capture, so this would be for work that the capture leaves out.
    if (index_ >= 0 && Device::current && spvox_device_is_capturing(*Device::current) != 0)
      return nullptr;
    constexpr std::int64_t stride = 1;
    void* tensor = nullptr;
    void* memory = nullptr;
    if (empty_(1, &bytes, &stride, byte_, type_, index_, &tensor) != 0) return nullptr;
    data_(tensor, &memory);
    const std::scoped_lock lock(mutex_);
    tensors_.emplace(memory, tensor);
    return memory;
  }

  Empty* empty_;
  Data* data_;
  Delete* delete_;
  std::int32_t byte_;
  std::int32_t type_;
  std::int32_t index_;
  std::mutex mutex_;
  std::unordered_map<void*, void*> tensors_;  // by their memory
};

}  // namespace

/// What was made with it may call it at any later time, so it is never freed.
spvox_allocator torch_allocator(const std::vector<std::uintptr_t>& functions, int device_type,
                                int device_index, const nb::callable& explain) {
  return {TorchMemory::allocate, TorchMemory::deallocate,
          new TorchMemory(functions, device_type, device_index, explain)};
}

void explain_failed_allocation() {
  if (const TorchMemory* memory = TorchMemory::failed.exchange(nullptr))
    memory->explain(memory->failed_bytes.load());
}

}  // namespace spvox::python

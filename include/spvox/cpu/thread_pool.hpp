// The threads behind a `Cpu`.
#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <exception>
#include <mutex>
#include <system_error>
#include <thread>
#include <vector>

#include "spvox/core/error.hpp"

namespace spvox::detail {

/// Runs numbered tasks on the calling thread and on helpers, which start when first needed.
class ThreadPool {
 public:
  explicit ThreadPool(int threads) : threads_(threads) {}

  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;

  ~ThreadPool() {
    {
      const std::scoped_lock lock(mutex_);
      stopping_ = true;
    }
    posted_.notify_all();
    for (std::thread& helper : helpers_) helper.join();
  }

  [[nodiscard]] int threads() const { return threads_; }

  /// Calls `task(0)` to `task(count - 1)` in any order, and rethrows the first exception. While the
  /// helpers serve another caller, this one works alone.
  template <class Task>
  void run(std::int64_t count, const Task& task) {
    Job job{count, &task,
            [](const void* erased, std::int64_t i) { (*static_cast<const Task*>(erased))(i); }};
    const bool shared = count > 1 && threads_ > 1 && post(job);
    job.work();
    if (shared) withdraw(job);
    if (job.error) std::rethrow_exception(job.error);
  }

 private:
  struct Job {
    std::int64_t count;
    const void* task;
    void (*call)(const void*, std::int64_t);
    std::atomic<std::int64_t> next{0};
    std::atomic<int> helpers{0};
    std::atomic<bool> failed{false};
    std::exception_ptr error{};

    void work() noexcept {
      try {
        for (std::int64_t i = next++; i < count; i = next++) call(task, i);
      } catch (...) {
        next = count;
        if (!failed.exchange(true)) error = std::current_exception();
      }
    }
  };

  bool post(Job& job) {
    {
      const std::scoped_lock lock(mutex_);
      if (job_) return false;
      start_helpers();
      job_ = &job;
      ++generation_;
    }
    posted_.notify_all();
    return true;
  }

  void withdraw(const Job& job) {
    {
      const std::scoped_lock lock(mutex_);
      job_ = nullptr;
    }
    while (job.helpers > 0) std::this_thread::yield();  // each has at most one task left
  }

  void start_helpers() {
    try {
      while (std::ssize(helpers_) < threads_ - 1) helpers_.emplace_back([this] { help(); });
    } catch (const std::system_error& error) {
      fail<Error>("Cpu", "cannot start ", threads_, " threads (", error.what(), "); ask for fewer");
    }
  }

  void help() {
    // Waking a sleeper takes longer than the gap between two steps of an operation.
    constexpr int polls_before_sleep = 200;
    for (std::uint64_t seen = 0;;) {
      for (int i = 0; i < polls_before_sleep && generation_ == seen; ++i) std::this_thread::yield();
      std::unique_lock lock(mutex_);
      posted_.wait(lock, [&] { return stopping_ || generation_ != seen; });
      if (stopping_) return;
      seen = generation_;
      if (Job* job = job_) {
        ++job->helpers;
        lock.unlock();
        job->work();
        --job->helpers;
      }
    }
  }

  int threads_;
  std::mutex mutex_;
  std::condition_variable posted_;
  std::atomic<std::uint64_t> generation_{0};
  Job* job_ = nullptr;
  bool stopping_ = false;
  std::vector<std::thread> helpers_;
};

}  // namespace spvox::detail

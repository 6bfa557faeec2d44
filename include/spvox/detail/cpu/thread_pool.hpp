// The threads behind a `Cpu`.
#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <exception>
#include <memory>
#include <mutex>
#include <system_error>
#include <thread>
#include <vector>

#ifndef _WIN32
#include <unistd.h>
#endif

#include "spvox/core/error.hpp"

namespace spvox::detail {

inline std::int64_t process_id() {
#ifdef _WIN32
  return 0;  // it has no fork
#else
  return getpid();
#endif
}

/// Runs numbered tasks on the calling thread and on helpers, which start when first needed.
class Crew {
 public:
  explicit Crew(int threads) : threads_(threads) {}

  Crew(const Crew&) = delete;
  Crew& operator=(const Crew&) = delete;

  ~Crew() {
    {
      const std::scoped_lock lock(mutex_);
      stopping_ = true;
    }
    posted_.notify_all();
    for (std::thread& helper : helpers_) helper.join();
  }

  /// Whether this process made it. A forked child has a copy, but none of the helpers.
  [[nodiscard]] bool is_ours() const { return process_ == process_id(); }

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
  std::int64_t process_ = process_id();
  std::mutex mutex_;
  std::condition_variable posted_;
  std::atomic<std::uint64_t> generation_{0};
  Job* job_ = nullptr;
  bool stopping_ = false;
  std::vector<std::thread> helpers_;
};

/// A `Crew` for this process. One that was inherited through a fork is abandoned, since its lock
/// may be held, and its destructor would wait for threads that are not there.
class ThreadPool {
 public:
  explicit ThreadPool(int threads) : threads_(threads), crew_(new Crew(threads)) {}

  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;

  ~ThreadPool() {
    if (Crew* const crew = crew_; crew->is_ours()) delete crew;
  }

  [[nodiscard]] int threads() const { return threads_; }

  template <class Task>
  void run(std::int64_t count, const Task& task) {
    // The crew is touched only if there is work to share, and asking for the process is a system
    // call.
    (count > 1 && threads_ > 1 ? own_crew() : *crew_).run(count, task);
  }

 private:
  Crew& own_crew() {
    Crew* crew = crew_;
    if (crew->is_ours()) return *crew;
    auto fresh = std::make_unique<Crew>(threads_);
    return crew_.compare_exchange_strong(crew, fresh.get()) ? *fresh.release() : *crew;
  }

  int threads_;
  std::atomic<Crew*> crew_;
};

}  // namespace spvox::detail

// The CPU backend's stream. Each block has a host thread, and all work through a queue in step.
// Successors take turns on two such queues.
#include <pthread.h>

#include <condition_variable>
#include <cstring>
#include <deque>
#include <mutex>
#include <optional>
#include <thread>

#include "cpu_block.h"

namespace rk {
namespace {

struct Job {
  std::optional<wire::Launch> launch;
  u64 to = 0, from = 0, bytes = 0;
};

// Shared with the threads, because a handler that never returns outlives its stream.
struct Queue {
  std::mutex mutex;
  std::condition_variable changed;
  std::deque<Job> jobs;
  u64 jobs_done = 0;
  u32 blocks_done = 0;
  bool closed = false;
};

struct Queues {
  Queue both[2];
  std::atomic<int> fault{0};  // One for both, so that a successor never waits for a dead launch.
};

void work(Queue& queue, const std::atomic<int>& fault, CpuBlock& block, u32 index, u32 blocks) {
  pthread_setname_np(pthread_self(), "rk-block");
  std::unique_lock lock(queue.mutex);
  for (u64 next = 0;; ++next) {
    while (queue.jobs_done < next || queue.jobs.empty()) {
      if (queue.closed) return;
      queue.changed.wait(lock);
    }
    const Job job = queue.jobs.front();
    lock.unlock();
    if (!fault.load()) {
      if (job.launch) {
        block.run(index, &*job.launch);
      } else if (index == 0) {
        std::memcpy((void*)job.to, (const void*)job.from, job.bytes);
      }
    }
    lock.lock();
    if (++queue.blocks_done < blocks) continue;
    queue.blocks_done = 0;
    queue.jobs.pop_front();
    ++queue.jobs_done;
    queue.changed.notify_all();
  }
}

class CpuStream final : public Stream {
 public:
  CpuStream(cpu::Entry entry, Shape shape, u64 seed) : entry_(entry), shape_(shape), seed_(seed) {
    start_threads(0);
  }

  ~CpuStream() override {
    for (Queue& queue : queues_->both) {
      std::lock_guard lock(queue.mutex);
      queue.closed = true;
      queue.changed.notify_all();
    }
  }

  int launch(const wire::Launch& launch) override {
    if (launch.is_successor) {
      if (!has_overlapped_.exchange(true)) start_threads(1);
      turn_ ^= 1;
    }
    return push({launch});
  }
  int copy(u64 to, u64 from, u64 bytes) override { return push({std::nullopt, to, from, bytes}); }

  int query() override {
    for (Queue& queue : queues_->both) {
      std::lock_guard lock(queue.mutex);
      if (!queue.jobs.empty()) return kBusy;
    }
    return queues_->fault.load();
  }

  bool is_idle(void*) override { return true; }

 private:
  void start_threads(u32 turn) try {
    for (u32 index = 0; index < shape_.blocks; ++index) {
      auto block = std::make_unique<CpuBlock>(entry_, shape_, seed_ + turn * shape_.blocks + index,
                                              queues_->fault);
      std::thread([queues = queues_, turn, block = std::move(block), index, shape = shape_] {
        work(queues->both[turn], queues->fault, *block, index, shape.blocks);
      }).detach();
    }
  } catch (const std::exception&) {
    queues_->fault.store(cpu::kNoResources);
  }

  int push(const Job& job) {
    Queue& queue = queues_->both[turn_.load()];
    std::lock_guard lock(queue.mutex);
    if (const int fault = queues_->fault.load()) return fault;
    queue.jobs.push_back(job);
    queue.changed.notify_all();
    return 0;
  }

  const cpu::Entry entry_;
  const Shape shape_;
  const u64 seed_;
  const std::shared_ptr<Queues> queues_ = std::make_shared<Queues>();
  std::atomic<u32> turn_{0};
  std::atomic<bool> has_overlapped_{false};
};

}  // namespace

int run_on_cpu(cpu::Entry entry, Shape shape, const void* parameter, u64 seed) try {
  std::atomic<int> fault{0};
  CpuBlock block(entry, shape, seed, fault);
  for (u32 index = 0; index < shape.blocks && !fault.load(); ++index) block.run(index, parameter);
  return fault.load();
} catch (const std::bad_alloc&) {
  return cpu::kNoResources;
}

std::unique_ptr<Stream> make_cpu_stream(cpu::Entry entry, Shape shape, u64 seed) {
  return std::make_unique<CpuStream>(entry, shape, seed);
}

}  // namespace rk

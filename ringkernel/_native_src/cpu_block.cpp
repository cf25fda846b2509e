// A fault jumps from a lane's stack to the thread's. The fortified siglongjmp, which is Ubuntu's
// default, takes that for a jump into a dead frame whenever the lane's stack is the higher one.
#undef _FORTIFY_SOURCE

#include "cpu_block.h"

#include <link.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <sys/mman.h>

#include <cstring>
#include <mutex>
#include <new>

#include "host.h"

namespace rk {
namespace {

using namespace cpu;

constexpr u32 kWarp = 32;
// Twice the local memory that a GPU gives a thread. The odd part spreads the stacks over the cache.
constexpr size_t kStackBytes = (1 << 20) + 5 * 64;
constexpr size_t kSignalStackBytes = 128 << 10;
constexpr u64 kYieldNs = 200'000;
constexpr int kFaultSignals[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL};

// Initial-exec, because a signal handler reads it on threads that have never used it.
thread_local CpuBlock* this_block __attribute__((tls_model("initial-exec")));
thread_local sigjmp_buf escape;
struct sigaction earlier_actions[NSIG];

}  // namespace

CpuBlock::CpuBlock(cpu::Entry entry, Shape shape, u64 seed, std::atomic<int>& fault)
    : entry_(entry),
      shape_(shape),
      fault_(fault),
      random_(seed + 1),
      lanes_(shape.threads),
      dynamic_shared_(shape.shared_bytes + 1),
      signal_stack_(kSignalStackBytes) {
  stacks_ = (u8*)mmap(nullptr, shape.threads * kStackBytes, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK, -1, 0);
  if (stacks_ == MAP_FAILED) throw std::bad_alloc();
  madvise(stacks_, shape.threads * kStackBytes, MADV_NOHUGEPAGE);
  ready_.reserve(shape.threads);
  this_round_.reserve(shape.threads);
  for (u32 i = 0; i < shape.threads; ++i) {
    Lane& lane = lanes_[i];
    lane.index = i;
    lane.threads = shape.threads;
    lane.blocks = shape.blocks;
    lane.dynamic_shared = dynamic_shared_.data();
    lane.owner = this;
  }
}

CpuBlock::~CpuBlock() { munmap(stacks_, shape_.threads * kStackBytes); }

// A bad access in a handler faults its kernel, as on a GPU. Anywhere else it is not ours to judge.
void CpuBlock::catch_faults() {
  struct sigaction action{};
  action.sa_flags = SA_SIGINFO | SA_ONSTACK;
  action.sa_sigaction = [](int signal, siginfo_t* info, void* context) {
    if (this_block && this_block->running_)
      this_block->abort(signal == SIGFPE   ? kArithmetic
                        : signal == SIGILL ? kTrap
                                           : kIllegalAddress);
    const struct sigaction& earlier = earlier_actions[signal];
    if (earlier.sa_flags & SA_SIGINFO) return earlier.sa_sigaction(signal, info, context);
    sigaction(signal, &earlier, nullptr);
    raise(signal);
  };
  for (const int signal : kFaultSignals) sigaction(signal, &action, &earlier_actions[signal]);
}

void CpuBlock::run(u32 index, const void* parameter) {
  static std::once_flag once;
  std::call_once(once, catch_faults);
  const stack_t signal_stack{signal_stack_.data(), 0, signal_stack_.size()};
  stack_t earlier_stack;
  sigaltstack(&signal_stack, &earlier_stack);

  parameter_ = parameter;
  live_ = shape_.threads;
  at_barrier_ = no_votes_ = 0;
  ready_.clear();
  std::memset(dynamic_shared_.data(), kPoison, dynamic_shared_.size());
  if (!static_shared_) find_static_shared();
  if (static_shared_) std::memset(static_shared_, kPoison, static_shared_bytes_);
  for (Lane& lane : lanes_) {
    lane.fiber.prepare(stacks_ + lane.index * kStackBytes, kStackBytes, start_lane);
    lane.block = index;
    lane.has_returned = false;
    make_ready(lane, 0);
  }
  this_block = this;
  if (!sigsetjmp(escape, true)) schedule();
  this_block = nullptr;
  sigaltstack(&earlier_stack, nullptr);
}

// `__shared__` variables are the thread-local storage of the kernel's library, which this thread
// has from its first launch on.
void CpuBlock::find_static_shared() {
  // The search takes a lock of the loader's that fork() would leave locked in the child.
  static std::mutex searching;
  [[maybe_unused]] static const int registered = pthread_atfork(
      [] { searching.lock(); }, [] { searching.unlock(); }, [] { searching.unlock(); });
  std::lock_guard lock(searching);
  dl_iterate_phdr(
      [](dl_phdr_info* library, size_t, void* self) {
        CpuBlock& block = *(CpuBlock*)self;
        bool ours = false;
        for (int i = 0; i < library->dlpi_phnum; ++i) {
          const auto& segment = library->dlpi_phdr[i];
          const u64 offset = u64(block.entry_) - library->dlpi_addr - segment.p_vaddr;
          ours |= segment.p_type == PT_LOAD && offset < segment.p_memsz;
          if (segment.p_type == PT_TLS) block.static_shared_bytes_ = segment.p_memsz;
        }
        if (ours) block.static_shared_ = library->dlpi_tls_data;
        return int(ours);
      },
      this);
}

void CpuBlock::schedule() {
  for (u64 worked_at = now_ns(); live_ && !fault_.load(std::memory_order_relaxed);) {
    if (ready_.empty()) abort(kDeadlock);
    this_round_.swap(ready_);
    ready_.clear();
    for (size_t i = this_round_.size(); i > 1; --i)
      std::swap(this_round_[i - 1], this_round_[u64(random_()) * i >> 31]);
    waited_ = false;
    for (Lane* lane : this_round_) {
      running_ = lane;
      scheduler_.switch_to(lane->fiber);
    }
    running_ = nullptr;
    if (worked_) {
      worked_at = now_ns();
      worked_ = false;
    } else if (waited_) {
      back_off(now_ns() - worked_at, kYieldNs);
    }
  }
}

void CpuBlock::start_lane() {
  CpuBlock& block = *this_block;
  Lane& lane = *block.running_;
  block.entry_(&lane, block.parameter_);
  lane.state = kExited;
  --block.live_;
  block.open_barrier_if_full();
  const u32 warp = lane.index / kWarp;
  for (u32 i = warp * kWarp; i < (warp + 1) * kWarp; ++i)
    if (block.lanes_[i].state == kAtExchange)
      block.open_exchange_if_full(warp, block.lanes_[i].mask);
  lane.fiber.switch_to(block.scheduler_);
}

void CpuBlock::make_ready(Lane& lane, u32 result) {
  lane.state = kReady;
  lane.result = result;
  ready_.push_back(&lane);
}

void CpuBlock::open_barrier_if_full() {
  if (at_barrier_ < live_) return;
  for (Lane& lane : lanes_) {
    if (lane.state != kAtBarrier) continue;
    if (lane.has_returned != lanes_[lane.index / kWarp * kWarp].has_returned) abort(kSplitWarp);
    make_ready(lane, no_votes_);
  }
  at_barrier_ = no_votes_ = 0;
  worked_ = true;
}

void CpuBlock::open_exchange_if_full(u32 warp, u32 mask) {
  Lane* const lanes = &lanes_[warp * kWarp];
  u32 present = 0;
  u64 values[kWarp] = {};
  for (u32 i = 0; i < kWarp; ++i) {
    if (!(mask >> i & 1) || lanes[i].state == kExited) continue;
    if (lanes[i].state != kAtExchange || lanes[i].mask != mask) return;
    present |= 1u << i;
    values[i] = lanes[i].value;
  }
  for (u32 i = 0; i < kWarp; ++i) {
    if (!(present >> i & 1)) continue;
    std::memcpy(lanes[i].values, values, sizeof values);
    make_ready(lanes[i], present);
  }
}

void CpuBlock::abort(int fault) {
  int none = 0;
  fault_.compare_exchange_strong(none, fault);
  siglongjmp(escape, 1);
}

u32 CpuBlock::Lane::barrier(bool vote) {
  state = kAtBarrier;
  ++owner->at_barrier_;
  owner->no_votes_ += !vote;
  owner->open_barrier_if_full();
  fiber.switch_to(owner->scheduler_);
  return result;
}

u32 CpuBlock::Lane::exchange(u32 lanes, u64 given, u64* gathered) {
  state = kAtExchange;
  mask = lanes;
  value = given;
  values = gathered;
  owner->open_exchange_if_full(index / kWarp, mask);
  fiber.switch_to(owner->scheduler_);
  return result;
}

void CpuBlock::Lane::yield(bool waiting) {
  owner->waited_ |= waiting;
  owner->make_ready(*this, 0);
  fiber.switch_to(owner->scheduler_);
}

void CpuBlock::Lane::fault(cpu::Fault fault) { owner->abort(fault); }

}  // namespace rk

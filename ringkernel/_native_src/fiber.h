// A stack to switch to. x86-64 has a switch of its own, because swapcontext makes a system call and
// one message takes a thousand switches. Elsewhere, and under the sanitizers, swapcontext does it.
#pragma once

#include <cstddef>

#if defined(__x86_64__) && !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)
#define RK_OWN_SWITCH 1
#else
#include <ucontext.h>
#endif

namespace rk {

class Fiber {
 public:
  Fiber() = default;
  Fiber(const Fiber&) = delete;
  ~Fiber();

  // Makes the next switch to this fiber call `start`, which must never return.
  void prepare(void* stack, size_t bytes, void (*start)());
  // Saves the caller in this fiber. A fiber that was never prepared stands for the host thread.
  void switch_to(Fiber& other);

 private:
#ifdef RK_OWN_SWITCH
  void* stack_pointer_ = nullptr;
#else
  static void enter();
  void arrive();

  ucontext_t context_;
  void (*start_)() = nullptr;
  const void* stack_ = nullptr;
  size_t stack_bytes_ = 0;
  void* sanitizer_fiber_ = nullptr;
#endif
};

}  // namespace rk

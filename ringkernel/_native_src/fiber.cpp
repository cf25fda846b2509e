#include "fiber.h"

#include <cstdint>

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#endif
#ifdef __SANITIZE_THREAD__
#include <sanitizer/tsan_interface.h>
#endif

#ifdef RK_OWN_SWITCH

// Pushes the System V ABI's callee-saved registers, swaps stacks, and pops the other fiber's.
extern "C" void rk_switch_stacks(void** save, void* load);
asm(R"(
  .pushsection .text
  .hidden rk_switch_stacks
  .globl rk_switch_stacks
  .type rk_switch_stacks, @function
rk_switch_stacks:
  .irp register, rbp, rbx, r12, r13, r14, r15
  pushq %\register
  .endr
  movq %rsp, (%rdi)
  movq %rsi, %rsp
  .irp register, r15, r14, r13, r12, rbx, rbp
  popq %\register
  .endr
  ret
  .size rk_switch_stacks, . - rk_switch_stacks
  .popsection
)");

namespace rk {

Fiber::~Fiber() = default;

void Fiber::prepare(void* stack, size_t bytes, void (*start)()) {
  void** top = (void**)((uintptr_t(stack) + bytes) / 16 * 16);
  *--top = nullptr;  // Where `start` would return to.
  *--top = (void*)start;
  for (int saved = 0; saved < 6; ++saved) *--top = nullptr;
  stack_pointer_ = top;
}

void Fiber::switch_to(Fiber& other) { rk_switch_stacks(&stack_pointer_, other.stack_pointer_); }

}  // namespace rk

#else

namespace rk {
namespace {

thread_local Fiber* leaving;
thread_local Fiber* arriving;

}  // namespace

Fiber::~Fiber() {
#ifdef __SANITIZE_THREAD__
  if (start_) __tsan_destroy_fiber(sanitizer_fiber_);
#endif
}

void Fiber::prepare(void* stack, size_t bytes, void (*start)()) {
#ifdef __SANITIZE_THREAD__
  if (start_) __tsan_destroy_fiber(sanitizer_fiber_);
  sanitizer_fiber_ = __tsan_create_fiber(0);
#endif
  start_ = start;
  stack_ = stack;
  stack_bytes_ = bytes;
  getcontext(&context_);
  context_.uc_stack.ss_sp = stack;
  context_.uc_stack.ss_size = bytes;
  context_.uc_link = nullptr;
  makecontext(&context_, enter, 0);
  // AddressSanitizer would clear the shadow of the whole stack at every switch.
  context_.uc_stack.ss_size = 0;
}

void Fiber::enter() {
  arriving->arrive();
  arriving->start_();
}

void Fiber::switch_to(Fiber& other) {
  leaving = this;
  arriving = &other;
#ifdef __SANITIZE_ADDRESS__
  __sanitizer_start_switch_fiber(&sanitizer_fiber_, other.stack_, other.stack_bytes_);
#endif
#ifdef __SANITIZE_THREAD__
  if (!start_) sanitizer_fiber_ = __tsan_get_current_fiber();
  __tsan_switch_to_fiber(other.sanitizer_fiber_, 0);
#endif
  swapcontext(&context_, &other.context_);
  arrive();
}

void Fiber::arrive() {
#ifdef __SANITIZE_ADDRESS__
  __sanitizer_finish_switch_fiber(sanitizer_fiber_, &leaving->stack_, &leaving->stack_bytes_);
#endif
}

}  // namespace rk

#endif

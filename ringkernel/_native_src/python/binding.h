// What the Python-facing files share. They use the C API directly: `call` has a few hundred
// nanoseconds to spend, and a binding library's array conversion would take them all.
#pragma once

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#define NPY_NO_DEPRECATED_API NPY_1_7_API_VERSION
#define PY_ARRAY_UNIQUE_SYMBOL ringkernel_numpy_api
#ifndef RK_IMPORTS_NUMPY
#define NO_IMPORT_ARRAY
#endif
#include <numpy/arrayobject.h>
#include <unistd.h>

#include <utility>

#include "../channel.h"

namespace rk::python {

// An owned reference.
class Ref {
 public:
  Ref() = default;
  explicit Ref(PyObject* owned) : object_(owned) {}
  static Ref borrow(PyObject* object) { return Ref(Py_XNewRef(object)); }
  Ref(Ref&& other) noexcept : object_(other.release()) {}
  Ref& operator=(Ref&& other) noexcept {
    std::swap(object_, other.object_);
    return *this;
  }
  ~Ref() { Py_XDECREF(object_); }

  explicit operator bool() const { return object_; }
  PyObject* get() const { return object_; }
  PyArrayObject* array() const { return (PyArrayObject*)object_; }
  PyObject* release() { return std::exchange(object_, nullptr); }

 private:
  PyObject* object_ = nullptr;
};

template <class Work>
auto without_gil(Work work) {
  // At shutdown Python ends a daemon thread that asks for the GIL by unwinding it, which would run
  // our destructors without the GIL. Such a thread sleeps here instead.
  struct SleepIfUnwound {
    bool armed = true;
    ~SleepIfUnwound() {
      while (armed) pause();
    }
  };
  PyThreadState* const thread = PyEval_SaveThread();
  const auto result = work();
  SleepIfUnwound guard;
  PyEval_RestoreThread(thread);
  guard.armed = false;
  return result;
}

// A caller's timeout. The clock starts when it is read from Python, and only if there is a limit.
struct Deadline {
  u64 at = kNever;
  bool immediate = false;
  PyObject* seconds = Py_None;  // Borrowed, for messages.

  // False, with an exception set, unless `timeout` is null, None or a number that is not negative.
  bool parse(PyObject* timeout);
};

enum class Waited { kReady, kTimedOut, kInterrupted };
enum class Spin { kFirst, kNever };

// Waits until `ready`, which must not need the GIL. A reply that is microseconds away is not worth
// the milliseconds that it can take to get the GIL back, so the wait starts by spinning with it.
template <class Ready>
Waited wait(const Deadline& deadline, Ready ready, Spin spin = Spin::kFirst) {
  constexpr u64 kSpinNs = 50'000, kSignalsNs = 20'000'000;
  if (spin == Spin::kFirst && ready()) return Waited::kReady;
  const u64 began = now_ns();
  u64 now = began;
  for (; spin == Spin::kFirst && now - began < kSpinNs && now < deadline.at; now = now_ns())
    for (int look = 0; look < 256; ++look)
      if (ready()) return Waited::kReady;
  if (spin == Spin::kFirst && now >= deadline.at) return Waited::kTimedOut;
  do {
    const u64 until = std::min(deadline.at, now + kSignalsNs);
    const bool found = without_gil([&] {
      while (!ready()) {
        if ((now = now_ns()) >= until) return false;
        back_off(now - began);
      }
      return true;
    });
    if (found) return Waited::kReady;
    if (PyErr_CheckSignals() < 0) return Waited::kInterrupted;
  } while (now < deadline.at);
  return Waited::kTimedOut;
}

// Sorts vectorcall arguments into `values`, by `names`. The first `positional` may come without a
// keyword, and the first `required` must come.
bool parse_arguments(const char* function, std::initializer_list<const char*> names, int positional,
                     int required, PyObject* const* args, Py_ssize_t count, PyObject* keywords,
                     PyObject** values);

struct ChannelObject {
  PyObject_HEAD
  Channel* channel;
  Py_buffer region;
  bool active;         // If not, that is one hold.
  PyObject* borrowed;  // A list of (a count of messages, what must live until they are handled).
  PyObject* feeds;     // What keeps the channel's feeds alive.
  PyObject* pool;      // That of the Buffers which a request may refer to, and their DLPack device.
  int device_type, device_id;
  Py_buffer passages;  // While it is traced.
  PyObject* ranges;    // Null, or for each handler the functions that open and close a range.
};

inline Channel& channel_of(PyObject* self) { return *((ChannelObject*)self)->channel; }

struct ClaimObject {
  PyObject_HEAD
  PyObject *work, *channel;
  u64 until;  // If its message outlasts the call that sent it, the count of messages up to that
              // one.
  ClaimObject *earlier, *later;
};

extern PyTypeObject *channel_type, *claim_type, *methods_type, *method_type;
extern PyType_Spec channel_spec, claim_spec, holds_spec, port_spec, forwarder_spec, ticket_spec;
extern PyType_Spec methods_spec, method_spec;

// The name of a capsule that holds a std::unique_ptr<Stream>.
constexpr const char* kStreamCapsule = "ringkernel.stream";

// Null, with an exception set, unless it is such a capsule.
inline std::unique_ptr<Stream>* stream_in(PyObject* capsule) {
  return (std::unique_ptr<Stream>*)PyCapsule_GetPointer(capsule, kStreamCapsule);
}

template <class Function>
PyCFunction method(Function function) {
  return (PyCFunction)(void (*)())function;
}

// The dicts WIRE and LAYOUTS.
PyObject* wire_constants();
PyObject* wire_layouts();

}  // namespace rk::python

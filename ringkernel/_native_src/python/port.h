// Port is the native base of Kernel, and Ticket of Future. Between them they are the hot path.
// The wording of every error is left to methods that Kernel defines in Python.
#pragma once

#include <optional>

#include "tensor_encoder.h"

namespace rk::python {

struct Codecs {
  Codec request, reply;
  std::optional<TensorEncoder> tensor_encoder;
  int weight_at;  // Where a batch has its count, or -1.
  Ref spare;      // An array for the next reply, made while the GPU worked on the last.
};

struct Port {
  Ref channel_object, indices, functions, future_type, instance_type;
  u32 instances = 1;
  Channel* channel = nullptr;
  std::vector<Codecs> codecs;
  std::vector<Codec> emits;

  ChannelObject& object() const { return *(ChannelObject*)channel_object.get(); }
};

struct PortObject {
  PyObject_HEAD
  Port* port;
  PyObject* owner;  // For one instance of a kernel, that kernel, whose port this is.
  u32 instance;
};

struct TicketObject {
  PyObject_HEAD
  Ticket ticket;
  PyObject* kernel;   // Null unless the ticket was given to the ring.
  PyObject* outcome;  // The reply or the exception, once somebody has asked.
};

inline Port& port_of(PyObject* kernel) { return *((PortObject*)kernel)->port; }

// The steps of a call, which port.cpp and methods.cpp share. Each fails with an exception set.
// The first two fill `encoded`, and send nothing.
Codecs* address(PyObject* self, u32 handler, Encoded& encoded);
bool encode(PyObject* self, Codecs& own, PyObject* value, const Deadline& deadline,
            Encoded& encoded);
// With `splits` the reply is a tuple of its fields. Null with no exception set means that the
// request has to be encoded again.
PyObject* round_trip(PyObject* self, Codecs& own, Encoded& encoded, const Deadline& deadline,
                     PyObject* out, bool splits);

// The getter of `methods`.
PyObject* methods_of(PyObject* endpoint, void*);

Ref new_future(PyObject* kernel);
inline Ticket& ticket_of(const Ref& future) { return ((TicketObject*)future.get())->ticket; }
inline void attach(const Ref& future, PyObject* kernel) {
  ((TicketObject*)future.get())->kernel = Py_NewRef(kernel);
}

inline Waited await_ticket(Channel& channel, const Ticket& ticket, const Deadline& deadline) {
  return wait(deadline, [&] {
    channel.collect();
    return ticket.done();
  });
}

// Raises the exception that a method of the kernel returns.
template <class... Arguments>
PyObject* raise_from(PyObject* kernel, const char* name, const char* format, Arguments... values) {
  const Ref error(PyObject_CallMethod(kernel, name, format, values...));
  if (error) PyErr_SetObject((PyObject*)Py_TYPE(error.get()), error.get());
  return nullptr;
}

// False, with an exception set, in a forked child.
inline bool is_usable(PyObject* kernel) {
  if (!((PortObject*)kernel)->port) {
    PyErr_SetString(PyExc_TypeError, "a kernel comes from Runtime.launch");
    return false;
  }
  return port_of(kernel).channel->is_local() || raise_from(kernel, "_refusal", nullptr);
}

}  // namespace rk::python

#include <new>

#include "port.h"

namespace rk::python {
namespace {

TicketObject& cast(PyObject* self) { return *(TicketObject*)self; }

// False, with an exception set, unless the message has finished and `outcome` is there.
bool settle(PyObject* self, const char* function, PyObject* const* args, Py_ssize_t count,
            PyObject* keywords) {
  TicketObject& future = cast(self);
  PyObject* timeout = nullptr;
  Deadline deadline;
  if (!parse_arguments(function, {"timeout"}, 1, 0, args, count, keywords, &timeout) ||
      !deadline.parse(timeout))
    return false;
  if (future.outcome) return true;
  Ticket& ticket = future.ticket;
  Port& port = port_of(future.kernel);
  if (!ticket.done()) {
    if (!is_usable(future.kernel)) return false;
    const Waited waited = await_ticket(*port.channel, ticket, deadline);
    if (waited == Waited::kInterrupted) return false;
    if (waited == Waited::kTimedOut)
      return raise_from(future.kernel, "_no_reply", "IOO", ticket.handler, deadline.seconds, self);
    if (future.outcome) return true;
  }
  const u32 verdict = ticket.verdict.load();
  Ref outcome(verdict == wire::kOk ? port.codecs[ticket.handler].reply.decode(ticket.payload.data(), ticket.payload.size())
                                   : PyObject_CallMethod(future.kernel, "_failure", "IIi",
                                                         ticket.handler, verdict, ticket.code));
  // Either of those may have let another thread in, and that thread may have been quicker.
  if (future.outcome && !outcome) PyErr_Clear();
  if (!future.outcome && (future.outcome = outcome.release()))
    ticket.payload.clear();
  return future.outcome;
}

bool succeeded(PyObject* self) { return cast(self).ticket.verdict.load() == wire::kOk; }

PyObject* result(PyObject* self, PyObject* const* args, Py_ssize_t count, PyObject* keywords) {
  if (!settle(self, "result", args, count, keywords)) return nullptr;
  PyObject* const outcome = cast(self).outcome;
  if (succeeded(self)) return Py_NewRef(outcome);
  PyErr_SetObject((PyObject*)Py_TYPE(outcome), outcome);
  return nullptr;
}

PyObject* exception(PyObject* self, PyObject* const* args, Py_ssize_t count, PyObject* keywords) {
  if (!settle(self, "exception", args, count, keywords)) return nullptr;
  return Py_NewRef(succeeded(self) ? Py_None : cast(self).outcome);
}

PyObject* done(PyObject* self, PyObject*) {
  TicketObject& future = cast(self);
  if (future.ticket.done()) Py_RETURN_TRUE;
  if (!is_usable(future.kernel)) return nullptr;
  port_of(future.kernel).channel->collect();
  return PyBool_FromLong(future.ticket.done());
}

// Returns (kernel, sequence number).
PyObject* origin(PyObject* self, PyObject*) {
  return Py_BuildValue("OK", cast(self).kernel, cast(self).ticket.sequence);
}

int traverse(PyObject* self, visitproc visit, void* arg) {
  Py_VISIT(Py_TYPE(self));
  Py_VISIT(cast(self).kernel);
  Py_VISIT(cast(self).outcome);
  return 0;
}

void dealloc(PyObject* self) {
  PyTypeObject* const type = Py_TYPE(self);
  PyObject_GC_UnTrack(self);
  TicketObject& future = cast(self);
  if (future.kernel && !future.ticket.done()) {
    Channel& channel = *port_of(future.kernel).channel;
    if (channel.is_local()) channel.ring.hand_over(future.ticket, nullptr);
  }
  future.ticket.~Ticket();
  Py_XDECREF(future.kernel);
  Py_XDECREF(future.outcome);
  type->tp_free(self);
  Py_DECREF(type);
}

PyMethodDef methods[] = {
    {"result", method(result), METH_FASTCALL | METH_KEYWORDS,
     "result($self, timeout=None)\n--\n\nWait for the reply and return it."},
    {"exception", method(exception), METH_FASTCALL | METH_KEYWORDS,
     "exception($self, timeout=None)\n--\n\nWait for the message and return its error, or None."},
    {"done", done, METH_NOARGS, "done($self)\n--\n\nWhether the message has finished."},
    {"_origin", origin, METH_NOARGS, nullptr},
    {},
};

PyType_Slot slots[] = {
    {Py_tp_dealloc, (void*)dealloc},
    {Py_tp_traverse, (void*)traverse},
    {Py_tp_methods, methods},
    {},
};

}  // namespace

Ref new_future(PyObject* kernel) {
  PyTypeObject* const type = (PyTypeObject*)port_of(kernel).future_type.get();
  Ref future(type->tp_alloc(type, 0));
  if (future) new (&ticket_of(future)) Ticket;
  return future;
}

PyType_Spec ticket_spec = {"ringkernel._native.Ticket", sizeof(TicketObject), 0,
                           Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE | Py_TPFLAGS_HAVE_GC |
                               Py_TPFLAGS_DISALLOW_INSTANTIATION,
                           slots};

}  // namespace rk::python

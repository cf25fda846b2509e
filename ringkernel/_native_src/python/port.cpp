#include "port.h"

namespace rk::python {
namespace {

// Finds the handler and converts the request. Nothing has been sent if this fails.
Codecs* prepare(PyObject* self, PyObject* handler, PyObject* value, const Deadline& deadline,
                Encoded& encoded) {
  if (!is_usable(self)) return nullptr;
  Port& port = port_of(self);
  PyObject* const index =
      PyUnicode_Check(handler) ? PyDict_GetItemWithError(port.indices.get(), handler) : nullptr;
  if (!index) {
    if (!PyErr_Occurred()) raise_from(self, "_unknown_handler", "(O)", handler);
    return nullptr;
  }
  Codecs* const own = address(self, u32(PyLong_AsLong(index)), encoded);
  return own && encode(self, *own, value ? value : Py_None, deadline, encoded) ? own : nullptr;
}

// True if the message was accepted. If not, an exception is set unless it is to be made again.
bool post(PyObject* self, const Request& request, Ticket* ticket, const Deadline& deadline) {
  Channel& channel = *port_of(self).channel;
  Ring::Answer answer = channel.send(request, ticket);
  if (answer == Ring::kFull) {
    const Waited waited = deadline.immediate ? Waited::kTimedOut : wait(deadline, [&] {
      channel.collect();
      return (answer = channel.send(request, ticket)) != Ring::kFull;
    });
    if (waited == Waited::kInterrupted) return false;
    if (waited == Waited::kTimedOut)
      return raise_from(self, "_no_room", "IO", request.handler, deadline.seconds);
  }
  if (answer == Ring::kClosed) return raise_from(self, "_refusal", nullptr);
  if (answer == Ring::kStale) return false;
  if (channel.residency.needs_waking()) without_gil([&] { return channel.wake(), true; });
  return true;
}

// Leaves an accepted message's arrays with the callback thread, until the message has been handled.
// This is native so that no KeyboardInterrupt can come between the two.
void keep_borrowed(PyObject* self, Encoded& encoded, const Ticket* ticket) {
  if (!encoded.borrows) return;
  const ChannelObject& object = port_of(self).object();
  PyObject *kind, *error, *traceback;
  PyErr_Fetch(&kind, &error, &traceback);
  const u64 accepted = object.channel->ring.accepted();
  if (encoded.claim) encoded.claim->until = ticket ? ticket->sequence + 1 : accepted;
  const Ref entry(Py_BuildValue("KO", accepted, encoded.owner.get()));
  // With no memory left, a leak is the safe way out.
  if (!entry || PyList_Append(object.borrowed, entry.get()) < 0) encoded.owner.release();
  PyErr_Restore(kind, error, traceback);
  if (PyList_GET_SIZE(object.borrowed) == 1) object.channel->ring_bell();
}

// Takes a call's ticket, which is about to leave the stack, out of the ring. False if the reply
// came just in time.
bool give_up(PyObject* self, Ticket& ticket, Waited waited, const Deadline& deadline) {
  Ring& ring = port_of(self).channel->ring;
  const Ref future = waited == Waited::kTimedOut ? new_future(self) : Ref();
  if (!future) {
    ring.hand_over(ticket, nullptr);
    return true;
  }
  if (!ring.hand_over(ticket, &ticket_of(future))) return false;
  attach(future, self);
  raise_from(self, "_no_reply", "IOO", ticket.handler, deadline.seconds, future.get());
  return true;
}

// A profile's NVTX range.
class CallRange {
 public:
  CallRange(PyObject* ranges, u32 handler)
      : ranges_(Ref::borrow(ranges ? PyTuple_GetItem(ranges, handler) : nullptr)) {
    if (ranges_) run(0);
  }
  ~CallRange() {
    if (!ranges_) return;
    PyObject *kind, *error, *traceback;
    PyErr_Fetch(&kind, &error, &traceback);
    run(1);
    PyErr_Restore(kind, error, traceback);
  }

 private:
  void run(int which) const {
    PyObject* const function = PyTuple_GetItem(ranges_.get(), which);
    if (!function || !Ref(PyObject_CallNoArgs(function))) PyErr_WriteUnraisable(ranges_.get());
  }

  const Ref ranges_;
};

// If the kernel moves to another device while a request is on its way to the ring, the request's
// arrays have to be checked again.
template <auto kSend, class... Arguments>
PyObject* until_fresh(PyObject* self, Arguments... arguments) {
  PyObject* result;
  while (!(result = kSend(self, arguments...)) && !PyErr_Occurred()) {
  }
  return result;
}
template <auto kSend>
constexpr auto kWithKeywords = until_fresh<kSend, PyObject* const*, Py_ssize_t, PyObject*>;

PyObject* call(PyObject* self, PyObject* const* args, Py_ssize_t count, PyObject* keywords) {
  if (const Port* port = ((PortObject*)self)->port) port->channel->ring.expect_call();
  PyObject* given[4] = {};
  Deadline deadline;
  Encoded encoded;
  if (!parse_arguments("call", {"handler", "request", "out", "timeout"}, 2, 1, args, count,
                       keywords, given) ||
      !deadline.parse(given[3]))
    return nullptr;
  Codecs* const own = prepare(self, given[0], given[1], deadline, encoded);
  if (!own) return nullptr;

  PyObject* const out = given[2] == Py_None ? nullptr : given[2];
  if (out && !(own->reply.describes(out) && PyArray_ISWRITEABLE((PyArrayObject*)out)))
    return raise_from(self, "_unfit_out", "IO", encoded.request.handler, out);
  return round_trip(self, *own, encoded, deadline, out, false);
}

template <bool kWantsReply>
PyObject* submit(PyObject* self, PyObject* const* args, Py_ssize_t count, PyObject* keywords) {
  PyObject* given[3] = {};
  Deadline deadline;
  Encoded encoded;
  if (!parse_arguments(kWantsReply ? "submit" : "send", {"handler", "request", "timeout"}, 2, 1,
                       args, count, keywords, given) ||
      !deadline.parse(given[2]) || !prepare(self, given[0], given[1], deadline, encoded))
    return nullptr;
  if (!kWantsReply) encoded.request.flags = wire::Header::kOneWay;
  Ref future = kWantsReply ? new_future(self) : Ref::borrow(Py_None);
  if (!future) return nullptr;
  Ticket* const ticket = kWantsReply ? &ticket_of(future) : nullptr;
  if (!post(self, encoded.request, ticket, deadline)) return nullptr;
  if (kWantsReply) attach(future, self);
  keep_borrowed(self, encoded, ticket);
  return future.release();
}

// As `submit`, but it never blocks: it returns None if the ring is full, and leaves a launch to the
// keeper.
PyObject* offer(PyObject* self, PyObject* const* args, Py_ssize_t count) {
  if (count != 2) return PyErr_Format(PyExc_TypeError, "_offer takes a handler and a request");
  Deadline deadline;
  Encoded encoded;
  const Ref zero(PyLong_FromLong(0));
  deadline.seconds = zero.get();
  if (!prepare(self, args[0], args[1], deadline, encoded)) return nullptr;
  Ref future = new_future(self);
  if (!future) return nullptr;
  Channel& channel = *port_of(self).channel;
  const Ring::Answer answer = channel.send(encoded.request, &ticket_of(future));
  if (answer == Ring::kFull || answer == Ring::kStale) Py_RETURN_NONE;
  if (answer == Ring::kClosed) return raise_from(self, "_refusal", nullptr);
  attach(future, self);
  keep_borrowed(self, encoded, &ticket_of(future));
  if (channel.residency.needs_waking()) channel.wake_soon();
  return future.release();
}

// kernel[index]. It is made afresh each time: a cache would keep a dropped kernel alive.
PyObject* instance_at(PyObject* self, PyObject* key) {
  if (!is_usable(self)) return nullptr;
  Port& port = port_of(self);
  if (((PortObject*)self)->owner) return PyErr_Format(PyExc_TypeError, "this is one instance");
  const Py_ssize_t index = PyNumber_AsSsize_t(key, PyExc_IndexError), count = port.instances;
  if (index == -1 && PyErr_Occurred()) return nullptr;
  if (index < -count || index >= count)
    return PyErr_Format(PyExc_IndexError, "the kernel has %zd instances, and no %zd", count, index);
  PyTypeObject* const type = (PyTypeObject*)port.instance_type.get();
  PortObject* const instance = (PortObject*)type->tp_alloc(type, 0);
  if (!instance) return nullptr;
  instance->port = &port;
  instance->owner = Py_NewRef(self);
  instance->instance = u32(index < 0 ? index + count : index);
  return (PyObject*)instance;
}

PyObject* receive(PyObject* self, PyObject* const* args, Py_ssize_t count, PyObject* keywords) {
  PyObject* timeout = nullptr;
  Deadline deadline;
  if (!parse_arguments("receive", {"timeout"}, 1, 0, args, count, keywords, &timeout) ||
      !deadline.parse(timeout) || !is_usable(self))
    return nullptr;
  Port& port = port_of(self);
  if (port.emits.empty()) return raise_from(self, "_emits_nothing", nullptr);
  Emitted emitted;
  bool found = false;
  const Waited waited = wait(deadline, [&] {
    const bool ended = port.channel->ended();
    return (found = port.channel->emits.receive(emitted)) || ended;
  });
  if (waited == Waited::kInterrupted) return nullptr;
  if (waited == Waited::kTimedOut) return raise_from(self, "_no_emit", "(O)", deadline.seconds);
  if (!found) return raise_from(self, "_refusal", nullptr);
  if (emitted.tag >= port.emits.size())
    return PyErr_Format(PyExc_SystemError, "a handler has overwritten its kernel's ring");
  const Codec& codec = port.emits[emitted.tag];
  return Py_BuildValue("ON", codec.name(),
                       codec.decode(emitted.payload.data(), emitted.payload.size()));
}

// Port.__init__ in ringkernel/_native.pyi.
int init(PyObject* self, PyObject* args, PyObject*) {
  PyObject *channel, *indices, *functions, *codecs, *emits, *future_type, *instance_type;
  u32 instances;
  if (!PyArg_ParseTuple(args, "O!O!O!O!O!O!O!I", channel_type, &channel, &PyDict_Type, &indices,
                        &PyDict_Type, &functions, &PyList_Type, &codecs, &PyList_Type, &emits,
                        &PyType_Type, &future_type, &PyType_Type, &instance_type, &instances))
    return -1;
  auto port = std::make_unique<Port>();
  port->channel_object = Ref::borrow(channel);
  port->channel = ((ChannelObject*)channel)->channel;
  port->indices = Ref::borrow(indices);
  port->functions = Ref::borrow(functions);
  port->instances = instances;
  port->instance_type = Ref::borrow(instance_type);
  port->future_type = Ref::borrow(future_type);
  for (Py_ssize_t i = 0; i < PyList_GET_SIZE(codecs); ++i) {
    PyObject *request, *reply, *shortcut;
    Codecs& own = port->codecs.emplace_back();
    if (!PyArg_ParseTuple(PyList_GET_ITEM(codecs, i), "OOOi", &request, &reply, &shortcut,
                          &own.weight_at) ||
        !own.request.init(request) || !own.reply.init(reply) ||
        (shortcut != Py_None && !own.tensor_encoder.emplace().init(shortcut)))
      return -1;
  }
  for (Py_ssize_t i = 0; i < PyList_GET_SIZE(emits); ++i)
    if (!port->emits.emplace_back().init(PyList_GET_ITEM(emits, i))) return -1;
  if (((PortObject*)self)->port) {
    PyErr_SetString(PyExc_TypeError, "a kernel is initialised once");
    return -1;
  }
  ((PortObject*)self)->port = port.release();
  return 0;
}

void dealloc(PyObject* self) {
  PyTypeObject* const type = Py_TYPE(self);
  const PortObject& object = *(PortObject*)self;
  if (!object.owner) delete object.port;
  Py_XDECREF(object.owner);
  type->tp_free(self);
  Py_DECREF(type);
}

constexpr int kFast = METH_FASTCALL | METH_KEYWORDS;
PyMethodDef methods[] = {
    {"call", method(kWithKeywords<call>), kFast,
     "call($self, handler, request=None, *, out=None, timeout=None)\n--\n\n"
     "Send a request and wait for its reply, which is the caller's own copy.\n\n"
     "`out` is an array to put the reply in. A timeout does not withdraw an accepted message:\n"
     "KernelTimeoutError.future gets its reply."},
    {"submit", method(kWithKeywords<submit<true>>), kFast,
     "submit($self, handler, request=None, *, timeout=None)\n--\n\n"
     "Send a request and return a future of its reply.\n\n"
     "`timeout` bounds the wait for room in the ring; 0 raises QueueFullError at once."},
    {"send", method(kWithKeywords<submit<false>>), kFast,
     "send($self, handler, request=None, *, timeout=None)\n--\n\n"
     "As `submit`, with no reply. A failure is counted in `status()` and logged."},
    {"_receive", method(receive), kFast, nullptr},
    {"_offer", method(offer), METH_FASTCALL, nullptr},
    {},
};

PyGetSetDef getters[] = {
    {"methods", methods_of, nullptr, "Each handler as a function: `methods.forward(x, mask)`.",
     nullptr},
    {"_kernel",
     [](PyObject* self, void*) {
       PyObject* const owner = ((PortObject*)self)->owner;
       return Py_NewRef(owner ? owner : self);
     },
     nullptr, nullptr, nullptr},
    {"_index",
     [](PyObject* self, void*) {
       const PortObject& object = *(PortObject*)self;
       return object.owner ? PyLong_FromLong(object.instance) : Py_NewRef(Py_None);
     },
     nullptr, nullptr, nullptr},
    {},
};

PyType_Slot slots[] = {
    {Py_tp_new, (void*)PyType_GenericNew},
    {Py_tp_init, (void*)init},
    {Py_tp_dealloc, (void*)dealloc},
    {Py_tp_methods, methods},
    {Py_tp_getset, getters},
    {Py_mp_subscript, (void*)instance_at},
    {},
};

}  // namespace

Codecs* address(PyObject* self, u32 handler, Encoded& encoded) {
  const PortObject& object = *(PortObject*)self;
  if (object.port->instances > 1 && !object.owner) {
    raise_from(self, "_no_instance", nullptr);
    return nullptr;
  }
  encoded.request.instance = object.instance;
  encoded.request.handler = handler;
  return &object.port->codecs[handler];
}

bool encode(PyObject* self, Codecs& own, PyObject* value, const Deadline& deadline,
            Encoded& encoded) {
  const Port& port = port_of(self);
  if (own.request.kind() == Codec::kBorrowing) encoded.request.epoch = port.channel->ring.epoch();
  if (!(own.tensor_encoder && own.tensor_encoder->encode(value, port.object(), encoded)) &&
      !own.request.encode(value, deadline, encoded))
    return false;
  Request& request = encoded.request;
  if (own.weight_at >= 0)
    std::memcpy(&request.weight, (const u8*)request.data + own.weight_at, sizeof request.weight);
  return true;
}

PyObject* round_trip(PyObject* self, Codecs& own, Encoded& encoded, const Deadline& deadline,
                     PyObject* out, bool splits) {
  Ticket ticket;
  Ref reply, fields;
  const bool fixed = own.reply.kind() == Codec::kFixed;
  if (fixed) {
    reply = out && PyArray_IS_C_CONTIGUOUS((PyArrayObject*)out) ? Ref::borrow(out)
            : own.spare                                         ? std::move(own.spare)
                                                                : own.reply.new_array();
    if (!reply) return nullptr;
    ticket.destination = PyArray_DATA(reply.array());
    ticket.destination_bytes = own.reply.fixed_bytes();
  }

  const CallRange range(port_of(self).object().ranges, encoded.request.handler);
  if (!post(self, encoded.request, &ticket, deadline)) return nullptr;
  port_of(self).channel->ring.demote_last_reply();
  // Arrays that are made while the device works cost nothing.
  if (splits && !(fields = own.reply.new_fields())) PyErr_Clear();
  if (!splits && fixed && !out && !own.spare && !(own.spare = own.reply.new_array())) PyErr_Clear();
  const Waited waited = await_ticket(*port_of(self).channel, ticket, deadline);
  if (waited != Waited::kReady || ticket.verdict.load() == kUnhandled)
    keep_borrowed(self, encoded, &ticket);
  if (waited != Waited::kReady && give_up(self, ticket, waited, deadline)) return nullptr;

  if (const u32 verdict = ticket.verdict.load(); verdict != wire::kOk)
    return raise_from(self, "_failure", "IIi", ticket.handler, verdict, ticket.code);
  if (!fixed) return own.reply.decode(ticket.payload.data(), ticket.payload.size());
  if (splits) {
    if (!fields) return PyErr_NoMemory();
    if (!own.reply.split((const u8*)PyArray_DATA(reply.array()), fields.get())) return nullptr;
    own.spare = std::move(reply);
    return fields.release();
  }
  if (!out) return Codec::value_of(std::move(reply));
  if (reply.get() != out && PyArray_CopyInto((PyArrayObject*)out, reply.array()) < 0)
    return nullptr;
  return Py_NewRef(out);
}

PyType_Spec port_spec = {"ringkernel._native.Port", sizeof(PortObject), 0,
                         Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE, slots};

}  // namespace rk::python

// Channel as Python sees it. ringkernel/_native.pyi says what each method does.
#include <cstring>

#include "../keeper.h"
#include "binding.h"

namespace rk::python {
namespace {

constexpr Hold kHold = Hold::kBetweenMessages;

PyObject* create(PyTypeObject* type, PyObject* args, PyObject* keywords) {
  static const char* names[] = {"region", "geometry", "format", "lease_ns", "idle_ns", nullptr};
  Ref self(type->tp_alloc(type, 0));
  if (!self) return nullptr;
  ChannelObject& object = *(ChannelObject*)self.get();
  if (!(object.borrowed = PyList_New(0))) return nullptr;
  wire::Launch launch{};
  const char* geometry;
  Py_ssize_t geometry_bytes;
  Format format;
  if (!PyArg_ParseTupleAndKeywords(args, keywords, "w*y#(Ipp)KK", (char**)names, &object.region,
                                   &geometry, &geometry_bytes, &format.inline_request_bytes,
                                   &format.has_instances, &format.has_clock, &launch.lease_ns,
                                   &launch.idle_ns))
    return nullptr;
  if (geometry_bytes == sizeof launch.geometry)
    std::memcpy(&launch.geometry, geometry, geometry_bytes);
  if (!launch.geometry.bytes || launch.geometry.bytes > object.region.len)
    return PyErr_Format(PyExc_ValueError, "a channel needs a whole region");
  try {
    Keeper& keeper = Keeper::of_this_process();
    object.channel = new Channel((u8*)object.region.buf, launch, format, keeper);
    keeper.adopt(*object.channel);
  } catch (const std::exception& error) {
    return PyErr_Format(PyExc_OSError, "cannot make a channel: %s", error.what());
  }
  return self.release();
}

void retire_channel(Channel& channel) {
  without_gil([&] {
    channel.end();
    Keeper::of_this_process().disown(channel);
    channel.residency.replace_stream(nullptr);
    return true;
  });
}

void dealloc(PyObject* self) {
  PyTypeObject* const type = Py_TYPE(self);
  ChannelObject& object = *(ChannelObject*)self;
  // In a forked child the channel's mutexes may be locked for good, so it is left as it is.
  if (object.channel && object.channel->is_local()) {
    retire_channel(*object.channel);
    delete object.channel;
  }
  Py_XDECREF(object.borrowed);
  Py_XDECREF(object.feeds);
  Py_XDECREF(object.pool);
  Py_XDECREF(object.ranges);
  PyBuffer_Release(&object.passages);
  PyBuffer_Release(&object.region);
  type->tp_free(self);
  Py_DECREF(type);
}

PyObject* outcome(Waited waited) {
  return waited == Waited::kInterrupted ? nullptr : PyBool_FromLong(waited == Waited::kReady);
}

PyObject* activate(PyObject* self, PyObject* warm) {
  if (!std::exchange(((ChannelObject*)self)->active, true))
    without_gil([&] { return channel_of(self).release(kHold, warm == Py_True), true; });
  Py_RETURN_NONE;
}

PyObject* deactivate(PyObject* self, PyObject*) {
  if (std::exchange(((ChannelObject*)self)->active, false)) {
    channel_of(self).hold(kHold);
    channel_of(self).residency.excuse_absence();
  }
  Py_RETURN_NONE;
}

PyObject* set_closed(PyObject* self, PyObject* closed) {
  channel_of(self).ring.set_closed(closed == Py_True);
  Py_RETURN_NONE;
}

PyObject* end(PyObject* self, PyObject*) {
  channel_of(self).end();
  Py_RETURN_NONE;
}

PyObject* retire(PyObject* self, PyObject*) {
  retire_channel(channel_of(self));
  Py_RETURN_NONE;
}

template <bool (Residency::*kIsThere)() const>
PyObject* wait_until(PyObject* self, PyObject* timeout) {
  Deadline deadline;
  if (!deadline.parse(timeout)) return nullptr;
  Channel& channel = channel_of(self);
  return outcome(
      wait(deadline, [&] { return (channel.residency.*kIsThere)() || channel.ended(); }));
}

PyObject* wait_finished(PyObject* self, PyObject* args) {
  u64 count;
  PyObject* timeout;
  Deadline deadline;
  if (!PyArg_ParseTuple(args, "KO", &count, &timeout) || !deadline.parse(timeout)) return nullptr;
  Channel& channel = channel_of(self);
  return outcome(wait(deadline, [&] {
    channel.collect();
    return channel.ring.finished() >= count;
  }));
}

PyObject* replace_stream(PyObject* self, PyObject* capsule) {
  auto* const stream = stream_in(capsule);
  if (!stream) return nullptr;
  channel_of(self).residency.replace_stream(std::move(*stream));
  Py_RETURN_NONE;
}

PyObject* relocate(PyObject* self, PyObject* args) {
  wire::Launch to{};
  if (!PyArg_ParseTuple(args, "KKKKK", &to.region, &to.resume_state, &to.state, &to.request_staging,
                        &to.reply_staging))
    return nullptr;
  channel_of(self).residency.relocate(to);
  Py_RETURN_NONE;
}

PyObject* borrow_from(PyObject* self, PyObject* args) {
  ChannelObject& object = *(ChannelObject*)self;
  PyObject* pool;
  if (!PyArg_ParseTuple(args, "O(ii)", &pool, &object.device_type, &object.device_id))
    return nullptr;
  object.channel->ring.next_epoch();
  Py_XSETREF(object.pool, Py_NewRef(pool));
  Py_RETURN_NONE;
}

PyObject* bar_borrowing(PyObject* self, PyObject* barred) {
  return PyLong_FromUnsignedLongLong(channel_of(self).ring.bar_borrowing(barred == Py_True));
}

PyObject* supervise(PyObject* self, PyObject*) {
  channel_of(self).supervise();
  Py_RETURN_NONE;
}

PyObject* lose(PyObject* self, PyObject* args) {
  int code;
  if (!PyArg_ParseTuple(args, "i", &code)) return nullptr;
  channel_of(self).ring.lose(code);
  Py_RETURN_NONE;
}

PyObject* reset(PyObject* self, PyObject*) {
  Channel& channel = channel_of(self);
  channel.ring.reset();
  channel.emits.reset();
  channel.residency.reset();
  Py_RETURN_NONE;
}

PyObject* reopen(PyObject* self, PyObject*) {
  channel_of(self).ring.reopen();
  Py_RETURN_NONE;
}

PyObject* trace_ring(PyObject* self, PyObject* array) {
  ChannelObject& object = *(ChannelObject*)self;
  Py_buffer passages{};
  if (array != Py_None && PyObject_GetBuffer(array, &passages, PyBUF_WRITABLE) < 0) return nullptr;
  const u64 first = object.channel->ring.trace((wire::Passage*)passages.buf,
                                               passages.len / sizeof(wire::Passage));
  std::swap(passages, object.passages);
  PyBuffer_Release(&passages);
  return PyLong_FromUnsignedLongLong(first);
}

PyObject* trace_device(PyObject* self, PyObject* args) {
  u64 address;
  if (!PyArg_ParseTuple(args, "K", &address)) return nullptr;
  channel_of(self).residency.trace(address);
  Py_RETURN_NONE;
}

PyObject* arrange(PyObject* self, PyObject* args) {
  int overlaps, is_crowded;
  if (!PyArg_ParseTuple(args, "pp", &overlaps, &is_crowded)) return nullptr;
  channel_of(self).residency.arrange(overlaps, is_crowded);
  Py_RETURN_NONE;
}

PyObject* set_timers(PyObject* self, PyObject* args) {
  u32 timers;
  if (!PyArg_ParseTuple(args, "I", &timers)) return nullptr;
  channel_of(self).residency.set_timers(timers);
  Py_RETURN_NONE;
}

PyObject* mark_calls(PyObject* self, PyObject* ranges) {
  if (ranges != Py_None && !PyTuple_CheckExact(ranges))
    return PyErr_Format(PyExc_TypeError, "ranges are a tuple, or None");
  Py_XSETREF(((ChannelObject*)self)->ranges, ranges == Py_None ? nullptr : Py_NewRef(ranges));
  Py_RETURN_NONE;
}

PyObject* connect(PyObject* self, PyObject* args) {
  PyObject* list;
  int sends;
  if (!PyArg_ParseTuple(args, "O!p", &PyList_Type, &list, &sends)) return nullptr;
  std::vector<Feed> feeds(PyList_GET_SIZE(list));
  for (size_t i = 0; i < feeds.size(); ++i) {
    PyObject *sender, *owner;
    if (!PyArg_ParseTuple(PyList_GET_ITEM(list, i), "KO!O", &feeds[i].tally, channel_type, &sender,
                          &owner))
      return nullptr;
    feeds[i].sender = &channel_of(sender);
  }
  channel_of(self).connect(std::move(feeds), sends);
  Py_XSETREF(((ChannelObject*)self)->feeds, Py_NewRef(list));
  Py_RETURN_NONE;
}

PyObject* wake_soon(PyObject* self, PyObject*) {
  channel_of(self).wake_soon();
  Py_RETURN_NONE;
}

PyObject* is_quiet(PyObject* self, PyObject*) {
  return PyBool_FromLong(without_gil([&] { return channel_of(self).residency.quiet(); }));
}

// The kernel is away from the moment it leaves until `release`, so the GIL is not needed in
// between.
PyObject* copy_between_messages(PyObject* self, PyObject* args) {
  struct Copy {
    u64 to, from, bytes;
  };
  PyObject *list, *timeout;
  Deadline deadline;
  if (!PyArg_ParseTuple(args, "O!O", &PyList_Type, &list, &timeout) || !deadline.parse(timeout))
    return nullptr;
  std::vector<Copy> copies(PyList_GET_SIZE(list));
  for (size_t i = 0; i < copies.size(); ++i) {
    Copy& copy = copies[i];
    if (!PyArg_ParseTuple(PyList_GET_ITEM(list, i), "KKK", &copy.to, &copy.from, &copy.bytes))
      return nullptr;
  }
  Channel& channel = channel_of(self);
  u64 generation = 0;
  const auto copy_if_gone = [&] {
    if (!channel.residency.still() && !channel.ended()) return false;
    for (const Copy& copy : copies) channel.residency.copy(copy.to, copy.from, copy.bytes);
    generation = channel.residency.launched();
    channel.release(kHold, false);
    return true;
  };
  channel.hold(kHold);
  const Waited waited = wait(deadline, copy_if_gone, Spin::kNever);
  if (waited != Waited::kReady) without_gil([&] { return channel.release(kHold, false), true; });
  if (waited == Waited::kInterrupted) return nullptr;
  return waited == Waited::kReady ? PyLong_FromUnsignedLongLong(generation) : Py_NewRef(Py_None);
}

PyObject* ring_bell(PyObject* self, PyObject*) {
  if (channel_of(self).is_local()) channel_of(self).ring_bell();
  Py_RETURN_NONE;
}

PyObject* await_bell(PyObject* self, PyObject* args) {
  Channel& channel = channel_of(self);
  PyObject* sequence;
  int for_emits;
  if (!PyArg_ParseTuple(args, "Op", &sequence, &for_emits)) return nullptr;
  if (sequence == Py_None && !for_emits) {
    without_gil([&] { return channel.await_bell(), true; });
    Py_RETURN_NONE;
  }
  const u64 watched = sequence == Py_None ? kNever : PyLong_AsUnsignedLongLong(sequence);
  if (PyErr_Occurred()) return nullptr;
  const auto has_news = [&] {
    channel.collect();
    return channel.ring.finished() > watched || (for_emits && channel.emits.has_any()) ||
           channel.bell_rang();
  };
  return wait(Deadline(), has_news, Spin::kNever) == Waited::kReady ? Py_NewRef(Py_None) : nullptr;
}

PyObject* take_failures(PyObject* self, PyObject*) {
  std::vector<Failure> failures;
  const u64 count = channel_of(self).ring.take_failures(failures);
  Ref list(PyList_New(0));
  for (const Failure& failure : failures) {
    const Ref item(Py_BuildValue("IIi", failure.handler, failure.verdict, failure.code));
    if (!list || !item || PyList_Append(list.get(), item.get()) < 0) return nullptr;
  }
  return Py_BuildValue("KN", count, list.release());
}

PyObject* counts(PyObject* self, PyObject*) {
  Channel& channel = channel_of(self);
  const Ring::Counts counts = channel.ring.counts();
  return Py_BuildValue("KKKKK", counts.queued, counts.handled, counts.failed,
                       channel.emits.dropped(), channel.residency.launched());
}

PyMethodDef methods[] = {
    {"activate", activate, METH_O, nullptr},
    {"deactivate", deactivate, METH_NOARGS, nullptr},
    {"set_closed", set_closed, METH_O, nullptr},
    {"end", end, METH_NOARGS, nullptr},
    {"retire", retire, METH_NOARGS, nullptr},
    {"wait_gone", wait_until<&Residency::gone>, METH_O, nullptr},
    {"wait_still", wait_until<&Residency::still>, METH_O, nullptr},
    {"wait_finished", wait_finished, METH_VARARGS, nullptr},
    {"replace_stream", replace_stream, METH_O, nullptr},
    {"relocate", relocate, METH_VARARGS, nullptr},
    {"borrow_from", borrow_from, METH_VARARGS, nullptr},
    {"bar_borrowing", bar_borrowing, METH_O, nullptr},
    {"supervise", supervise, METH_NOARGS, nullptr},
    {"lose", lose, METH_VARARGS, nullptr},
    {"reset", reset, METH_NOARGS, nullptr},
    {"reopen", reopen, METH_NOARGS, nullptr},
    {"trace_ring", trace_ring, METH_O, nullptr},
    {"trace_device", trace_device, METH_VARARGS, nullptr},
    {"arrange", arrange, METH_VARARGS, nullptr},
    {"set_timers", set_timers, METH_VARARGS, nullptr},
    {"mark_calls", mark_calls, METH_O, nullptr},
    {"connect", connect, METH_VARARGS, nullptr},
    {"wake_soon", wake_soon, METH_NOARGS, nullptr},
    {"is_quiet", is_quiet, METH_NOARGS, nullptr},
    {"copy_between_messages", copy_between_messages, METH_VARARGS, nullptr},
    {"ring_bell", ring_bell, METH_NOARGS, nullptr},
    {"await_bell", await_bell, METH_VARARGS, nullptr},
    {"take_failures", take_failures, METH_NOARGS, nullptr},
    {"counts", counts, METH_NOARGS, nullptr},
    {},
};

#define RK_GETTER(name, convert, value)                    \
  {name,                                                   \
   [](PyObject* self, void*) {                             \
     [[maybe_unused]] Channel& channel = channel_of(self); \
     return convert(value);                                \
   },                                                      \
   nullptr, nullptr, nullptr}
PyGetSetDef getters[] = {
    RK_GETTER("is_local", PyBool_FromLong, channel.is_local()),
    RK_GETTER("active", PyBool_FromLong, ((ChannelObject*)self)->active),
    RK_GETTER("borrowed", Py_NewRef, ((ChannelObject*)self)->borrowed),
    RK_GETTER("ended", PyBool_FromLong, channel.ended()),
    RK_GETTER("error", PyLong_FromLong, channel.residency.error()),
    RK_GETTER("resident", PyBool_FromLong, !channel.ended() && channel.residency.resident()),
    RK_GETTER("is_half_done", PyBool_FromLong, channel.residency.half_done()),
    RK_GETTER("has_emitted", PyBool_FromLong, channel.emits.has_any()),
    RK_GETTER("batch_progress", PyLong_FromUnsignedLongLong, channel.ring.batch_progress()),
    RK_GETTER("stalled_for", PyFloat_FromDouble, channel.residency.stalled_ns() * 1e-9),
    RK_GETTER("longest_away", PyFloat_FromDouble, channel.residency.longest_away_ns() * 1e-9),
    RK_GETTER("overlaps", PyBool_FromLong, channel.residency.overlaps()),
    RK_GETTER("timers", PyLong_FromUnsignedLong, channel.residency.timers()),
    RK_GETTER("entered", PyLong_FromUnsignedLongLong, channel.residency.entered()),
    RK_GETTER("accepted", PyLong_FromUnsignedLongLong, channel.ring.accepted()),
    RK_GETTER("finished", PyLong_FromUnsignedLongLong, channel.ring.finished()),
    RK_GETTER("spent", PyLong_FromUnsignedLongLong, channel.ring.spent()),
    {},
};

PyType_Slot slots[] = {
    {Py_tp_new, (void*)create},
    {Py_tp_dealloc, (void*)dealloc},
    {Py_tp_methods, methods},
    {Py_tp_getset, getters},
    {},
};

}  // namespace

PyTypeObject* channel_type;
PyType_Spec channel_spec = {"ringkernel._native.Channel", sizeof(ChannelObject), 0,
                            Py_TPFLAGS_DEFAULT, slots};

}  // namespace rk::python

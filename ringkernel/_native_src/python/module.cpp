// The module's functions and constants. ringkernel/_native.pyi says what each is.
#define RK_IMPORTS_NUMPY
#include <cstddef>

#include "../clock.h"
#include "dlpack.h"

namespace rk::python {
namespace {

PyObject* lay_out_region(PyObject*, PyObject* args, PyObject* keywords) {
  static const char* names[] = {"capacity",
                                "stamp_bits",
                                "inline_request_bytes",
                                "inline_reply_bytes",
                                "trailer_words",
                                "request_arena_bytes",
                                "bay_count",
                                "largest_reply_bytes",
                                "emit_capacity",
                                "largest_emit_bytes",
                                nullptr};
  Needs n;
  if (!PyArg_ParseTupleAndKeywords(args, keywords, "IIIIIIIIII", (char**)names, &n.capacity,
                                   &n.stamp_bits, &n.inline_request_bytes, &n.inline_reply_bytes,
                                   &n.trailer_words, &n.request_arena_bytes, &n.bay_count,
                                   &n.largest_reply_bytes, &n.emit_capacity, &n.largest_emit_bytes))
    return nullptr;
  const wire::Geometry geometry = lay_out(n);
  return Py_BuildValue("y#I", &geometry, Py_ssize_t(sizeof geometry), geometry.bytes);
}

PyObject* wrap(std::unique_ptr<Stream> stream) {
  using Holder = std::unique_ptr<Stream>;
  return PyCapsule_New(new Holder(std::move(stream)), kStreamCapsule, [](PyObject* capsule) {
    delete (Holder*)PyCapsule_GetPointer(capsule, kStreamCapsule);
  });
}

PyObject* cuda_stream(PyObject*, PyObject* args) {
  CudaDriver d;
  void *context, *stream, *function;
  Shape shape;
  int cooperative;
  static_assert(sizeof(void*) == sizeof(u64));
  if (!PyArg_ParseTuple(args, "(KKKKKKK)KKK(III)p", &d.launch, &d.launch_cooperative, &d.copy,
                        &d.query, &d.push_context, &d.pop_context, &d.exchange_capture_mode,
                        &context, &stream, &function, &shape.blocks, &shape.threads,
                        &shape.shared_bytes, &cooperative))
    return nullptr;
  return wrap(make_cuda_stream(d, context, stream, function, shape, cooperative));
}

PyObject* cpu_stream(PyObject*, PyObject* args) {
  u64 entry, seed;
  Shape shape;
  if (!PyArg_ParseTuple(args, "K(III)K", &entry, &shape.blocks, &shape.threads, &shape.shared_bytes,
                        &seed))
    return nullptr;
  return wrap(make_cpu_stream((cpu::Entry)entry, shape, seed));
}

PyObject* remote_stream(PyObject*, PyObject* args) {
  int socket;
  return PyArg_ParseTuple(args, "i", &socket) ? wrap(make_remote_stream(socket)) : nullptr;
}

PyObject* serve_remote_stream(PyObject*, PyObject* args) {
  PyObject* capsule;
  int socket;
  if (!PyArg_ParseTuple(args, "Oi", &capsule, &socket)) return nullptr;
  auto* const held = stream_in(capsule);
  if (!held) return nullptr;
  if (const std::unique_ptr<Stream> stream = std::move(*held))
    without_gil([&] { return serve_stream(*stream, socket), true; });
  Py_RETURN_NONE;
}

PyObject* stream_is_idle(PyObject*, PyObject* args) {
  PyObject* capsule;
  u64 other;
  if (!PyArg_ParseTuple(args, "OK", &capsule, &other)) return nullptr;
  auto* const stream = stream_in(capsule);
  if (!stream) return nullptr;
  return PyBool_FromLong(without_gil([&] { return *stream && (*stream)->is_idle((void*)other); }));
}

PyObject* cpu_launch(PyObject*, PyObject* args) {
  u64 entry, parameter, seed;
  Shape shape;
  if (!PyArg_ParseTuple(args, "K(III)KK", &entry, &shape.blocks, &shape.threads,
                        &shape.shared_bytes, &parameter, &seed))
    return nullptr;
  return PyLong_FromLong(
      without_gil([&] { return run_on_cpu((cpu::Entry)entry, shape, (void*)parameter, seed); }));
}

PyObject* wire_constants() {
#define RK_OFFSET(type, field)                    \
  {                                               \
    #type "." #field, offsetof(wire::type, field) \
  }
  const std::pair<const char*, u64> constants[] = {
      {"kUnitBytes", wire::kUnitBytes},
      {"kMaxInlineBytes", wire::kMaxInlineBytes},
      {"kMaxHandlers", wire::kMaxHandlers},
      {"kNever", wire::kNever},
      {"kFailed", wire::kFailed},
      {"kOverflow", wire::kOverflow},
      {"kMalformed", wire::kMalformed},
      {"kStranded", wire::kStranded},
      {"kMissent", wire::kMissent},
      {"kMaxLanes", wire::kMaxLanes},
      {"kMaxRoutes", wire::kMaxRoutes},
      {"kMaxOutlets", wire::kMaxOutlets},
      {"kLaneSlotsAt", wire::kLaneSlotsAt},
      {"kRowCells", wire::kRowCells},
      {"kRowHead", wire::kRowHead},
      {"kAnyInstance", wire::kAnyInstance},
      {"kWiringAt", wire::kWiringAt},
      {"sizeof(Wiring)", sizeof(wire::Wiring)},
      {"sizeof(Tally)", sizeof(wire::Tally)},
      RK_OFFSET(Tally, sent),
      RK_OFFSET(Tally, taken),
      RK_OFFSET(Tally, failed),
      RK_OFFSET(Tally, failure),
      {"kBoardAt", wire::kBoardAt},
      {"kBoardBytes", wire::kBoardBytes},
      {"kBoardBytesPerBlock", wire::kBoardBytesPerBlock},
      {"kUnhandled", kUnhandled},
      {"kLost", kLost},
      {"kGone", Stream::kGone},
      {"sizeof(Trace)", sizeof(wire::Trace)},
      {"sizeof(Event)", sizeof(wire::Event)},
      {"sizeof(Passage)", sizeof(wire::Passage)},
      RK_OFFSET(Trace, count),
      RK_OFFSET(Trace, limit),
      RK_OFFSET(Event, begin),
      RK_OFFSET(Event, end),
      RK_OFFSET(Event, sequence),
      RK_OFFSET(Event, lane),
      RK_OFFSET(Event, kind),
      RK_OFFSET(Event, tag),
      RK_OFFSET(Passage, sent),
      RK_OFFSET(Passage, collected),
      RK_OFFSET(Passage, tag),
      RK_OFFSET(Passage, verdict),
      {"Event.kHandled", wire::Event::kHandled},
      {"Event.kFailed", wire::Event::kFailed},
      {"Event.kGaveWay", wire::Event::kGaveWay},
      {"Event.kSent", wire::Event::kSent},
      {"Event.kLease", wire::Event::kLease},
      {"Event.kParked", wire::Event::kParked},
      {"kOutside", wire::Header::kOutside},
      {"kOneWay", wire::Header::kOneWay},
      {"kBacklog", wire::Header::kBacklog},
      {"kFrontSlots", wire::kFrontSlots},
      {"kStampShift", wire::Header::kStampShift},
      {"kStampBits", wire::Header::kStampBits},
      {"kWordsMask", wire::Header::kWordsMask},
      {"kWordsShift", wire::Header::kWordsShift},
      {"sizeof(Cell)", sizeof(wire::Cell)},
      {"sizeof(Launch)", sizeof(wire::Launch)},
      RK_OFFSET(Control, evict),
      RK_OFFSET(Control, parked),
      RK_OFFSET(Control, entered),
      RK_OFFSET(Control, left),
      RK_OFFSET(Ledger, next.sequence),
      RK_OFFSET(Ledger, next.front_turn),
      RK_OFFSET(Ledger, next.back_slot),
      RK_OFFSET(Ledger, next.back_lap),
      RK_OFFSET(Ledger, next.is_back),
      RK_OFFSET(Ledger, active_at),
      RK_OFFSET(Ledger, clock),
      RK_OFFSET(Launch, region),
      RK_OFFSET(Launch, ledger),
      RK_OFFSET(Launch, generation),
      RK_OFFSET(Launch, lease_ns),
      RK_OFFSET(Launch, idle_ns),
      RK_OFFSET(Launch, renewal),
      RK_OFFSET(Launch, geometry.capacity),
      RK_OFFSET(Launch, geometry.last_stamp),
      RK_OFFSET(Launch, geometry.request_cells),
      RK_OFFSET(Launch, geometry.reply_cells),
      RK_OFFSET(Launch, geometry.slots),
  };
  Ref table(PyDict_New());
  for (const auto& [name, value] : constants) {
    const Ref number(PyLong_FromUnsignedLongLong(value));
    if (!table || !number || PyDict_SetItemString(table.get(), name, number.get()) < 0)
      return nullptr;
  }
  return table.release();
}

PyMethodDef functions[] = {
    {"lay_out", method(lay_out_region), METH_VARARGS | METH_KEYWORDS, nullptr},
    {"cuda_stream", cuda_stream, METH_VARARGS, nullptr},
    {"dlpack_export", dlpack::export_array, METH_VARARGS, nullptr},
    {"dlpack_read", dlpack::read_capsule, METH_O, nullptr},
    {"dlpack_stream", dlpack::current_stream, METH_VARARGS, nullptr},
    {"dlpack_exchange", dlpack::exchange_array, METH_VARARGS, nullptr},
    {"tick", [](PyObject*, PyObject*) { return PyLong_FromUnsignedLongLong(Clock::tick()); },
     METH_NOARGS, nullptr},
    {"stream_is_idle", stream_is_idle, METH_VARARGS, nullptr},
    {"cpu_launch", cpu_launch, METH_VARARGS, nullptr},
    {"remote_stream", remote_stream, METH_VARARGS, nullptr},
    {"serve_stream", serve_remote_stream, METH_VARARGS, nullptr},
    {"cpu_stream", cpu_stream, METH_VARARGS, nullptr},
    {},
};

PyModuleDef definition = {PyModuleDef_HEAD_INIT,
                          "ringkernel._native",
                          nullptr,
                          -1,
                          functions,
                          nullptr,
                          nullptr,
                          nullptr,
                          nullptr};

}  // namespace
}  // namespace rk::python

PyMODINIT_FUNC PyInit__native() {
  using namespace rk::python;
  import_array();
  Ref module(PyModule_Create(&definition));
  if (!module) return nullptr;
  for (PyType_Spec* spec :
       {&channel_spec, &claim_spec, &holds_spec, &port_spec, &switchboard_spec, &ticket_spec}) {
    const Ref type(PyType_FromSpec(spec));
    if (!type || PyModule_AddType(module.get(), (PyTypeObject*)type.get()) < 0) return nullptr;
    if (spec == &channel_spec) channel_type = (PyTypeObject*)type.get();
    if (spec == &claim_spec) claim_type = (PyTypeObject*)type.get();
  }
  const Ref wire(wire_constants());
  if (!wire || PyModule_AddObjectRef(module.get(), "WIRE", wire.get()) < 0) return nullptr;
  return module.release();
}

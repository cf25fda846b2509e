// The module's functions. ringkernel/_native.pyi says what each is.
#define RK_IMPORTS_NUMPY
#include "../clock.h"
#include "dlpack.h"
#include "ops/steps.h"

namespace rk::python {
namespace {

PyObject* lay_out_region(PyObject*, PyObject* args, PyObject* keywords) {
  static const char* names[] = {"capacity",
                                "stamp_bits",
                                "inline_request_bytes",
                                "inline_reply_bytes",
                                "has_instances",
                                "has_clock",
                                "request_arena_bytes",
                                "reply_buffer_count",
                                "largest_reply_bytes",
                                "emit_capacity",
                                "largest_emit_bytes",
                                nullptr};
  Needs n;
  int has_instances, has_clock;
  if (!PyArg_ParseTupleAndKeywords(args, keywords, "IIIIppIIIII", (char**)names, &n.capacity,
                                   &n.stamp_bits, &n.inline_request_bytes, &n.inline_reply_bytes,
                                   &has_instances, &has_clock, &n.request_arena_bytes,
                                   &n.reply_buffer_count, &n.largest_reply_bytes, &n.emit_capacity,
                                   &n.largest_emit_bytes))
    return nullptr;
  n.trailer_words = wire::trailer_words(has_instances, has_clock);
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
  void *context, *function;
  std::array<void*, 2> streams;
  Shape shape;
  int cooperative, must_flush;
  static_assert(sizeof(void*) == sizeof(u64));
  if (!PyArg_ParseTuple(args, "(KKKKKKKK)K(KK)K(III)pp", &d.launch, &d.launch_cooperative, &d.copy,
                        &d.query, &d.push_context, &d.pop_context, &d.exchange_capture_mode,
                        &d.set_attribute, &context, &streams[0], &streams[1], &function,
                        &shape.blocks, &shape.threads, &shape.shared_bytes, &cooperative,
                        &must_flush))
    return nullptr;
  return wrap(make_cuda_stream(d, context, streams, function, shape, cooperative, must_flush));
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

PyObject* flash_workspace(PyObject*, PyObject* args) {
  u32 row_bytes;
  int is_backward;
  if (!PyArg_ParseTuple(args, "Ip", &row_bytes, &is_backward)) return nullptr;
  const auto [least, best] = ops::routines::flash_workspace(row_bytes, is_backward);
  return Py_BuildValue("II", least, best);
}

PyObject* gemm_workspace(PyObject*, PyObject* args) {
  u32 side;
  if (!PyArg_ParseTuple(args, "I", &side)) return nullptr;
  const auto [least, best] = ops::routines::gemm_workspace(side);
  return Py_BuildValue("II", least, best);
}

PyMethodDef functions[] = {
    {"lay_out", method(lay_out_region), METH_VARARGS | METH_KEYWORDS, nullptr},
    {"flash_workspace", flash_workspace, METH_VARARGS, nullptr},
    {"gemm_workspace", gemm_workspace, METH_VARARGS, nullptr},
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
  for (PyType_Spec* spec : {&channel_spec, &claim_spec, &holds_spec, &port_spec, &forwarder_spec,
                            &ticket_spec, &methods_spec, &method_spec}) {
    const Ref type(PyType_FromSpec(spec));
    if (!type || PyModule_AddType(module.get(), (PyTypeObject*)type.get()) < 0) return nullptr;
    if (spec == &channel_spec) channel_type = (PyTypeObject*)type.get();
    if (spec == &claim_spec) claim_type = (PyTypeObject*)type.get();
    if (spec == &methods_spec) methods_type = (PyTypeObject*)type.get();
    if (spec == &method_spec) method_type = (PyTypeObject*)type.get();
  }
  const Ref wire(wire_constants());
  if (!wire || PyModule_AddObjectRef(module.get(), "WIRE", wire.get()) < 0) return nullptr;
  if (PyModule_AddStringConstant(module.get(), "WIRE_ID", RK_WIRE_ID) < 0) return nullptr;
  const Ref layouts(wire_layouts());
  if (!layouts || PyModule_AddObjectRef(module.get(), "LAYOUTS", layouts.get()) < 0) return nullptr;
  return module.release();
}

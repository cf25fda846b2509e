// Forwarder as Python sees it. ringkernel/_native.pyi says what each method does.
#include "../forwarder.h"
#include "binding.h"

namespace rk::python {
namespace {

struct ForwarderObject {
  PyObject_HEAD
  Forwarder* forwarder;
  PyObject* channel;
};

ForwarderObject& cast(PyObject* self) { return *(ForwarderObject*)self; }

PyObject* create(PyTypeObject* type, PyObject* args, PyObject*) {
  PyObject *channel, *handlers;
  const char* geometry;
  Py_ssize_t geometry_bytes;
  ClientFormat format;
  u64 idle_ns;
  if (!PyArg_ParseTuple(args, "O!y#IO!K", channel_type, &channel, &geometry, &geometry_bytes,
                        &format.instances, &PyList_Type, &handlers, &idle_ns))
    return nullptr;
  if (geometry_bytes != sizeof format.geometry)
    return PyErr_Format(PyExc_ValueError, "that is not a geometry");
  std::memcpy(&format.geometry, geometry, geometry_bytes);
  for (Py_ssize_t i = 0; i < PyList_GET_SIZE(handlers); ++i) {
    ClientFormat::Handler& handler = format.handlers.emplace_back();
    if (!PyArg_ParseTuple(PyList_GET_ITEM(handlers, i), "II", &handler.tag, &handler.bytes))
      return nullptr;
  }
  PyObject* const self = type->tp_alloc(type, 0);
  if (!self) return nullptr;
  cast(self).channel = Py_NewRef(channel);
  cast(self).forwarder = new Forwarder(channel_of(channel), std::move(format), idle_ns);
  return self;
}

void dealloc(PyObject* self) {
  PyTypeObject* const type = Py_TYPE(self);
  // In a forked child its mutex may be locked for good, and its regions are not mapped.
  if (channel_of(cast(self).channel).is_local()) delete cast(self).forwarder;
  Py_DECREF(cast(self).channel);
  type->tp_free(self);
  Py_DECREF(type);
}

PyObject* run(PyObject* self, PyObject*) {
  without_gil([&] { return cast(self).forwarder->run(), true; });
  Py_RETURN_NONE;
}

PyObject* stop(PyObject* self, PyObject* args) {
  u64 patience_ns;
  if (!PyArg_ParseTuple(args, "K", &patience_ns)) return nullptr;
  cast(self).forwarder->stop(patience_ns);
  Py_RETURN_NONE;
}

PyObject* attend(PyObject* self, PyObject* args) {
  int file, socket;
  if (!PyArg_ParseTuple(args, "ii", &file, &socket)) return nullptr;
  if (!without_gil([&] { return cast(self).forwarder->attend(file, socket); }))
    return PyErr_NoMemory();
  Py_RETURN_NONE;
}

PyMethodDef methods[] = {
    {"run", run, METH_NOARGS, nullptr},
    {"stop", stop, METH_VARARGS, nullptr},
    {"attend", attend, METH_VARARGS, nullptr},
    {},
};

PyType_Slot slots[] = {
    {Py_tp_new, (void*)create},
    {Py_tp_dealloc, (void*)dealloc},
    {Py_tp_methods, methods},
    {},
};

}  // namespace

PyType_Spec forwarder_spec = {"ringkernel._native.Forwarder", sizeof(ForwarderObject), 0,
                              Py_TPFLAGS_DEFAULT, slots};

}  // namespace rk::python

// Switchboard as Python sees it. ringkernel/_native.pyi says what each method does.
#include "../switchboard.h"
#include "binding.h"

namespace rk::python {
namespace {

struct SwitchboardObject {
  PyObject_HEAD
  Switchboard* board;
  PyObject* channel;
};

SwitchboardObject& cast(PyObject* self) { return *(SwitchboardObject*)self; }

PyObject* create(PyTypeObject* type, PyObject* args, PyObject*) {
  PyObject *channel, *handlers;
  const char* geometry;
  Py_ssize_t geometry_bytes;
  Terms terms;
  u64 idle_ns;
  if (!PyArg_ParseTuple(args, "O!y#IO!K", channel_type, &channel, &geometry, &geometry_bytes,
                        &terms.instances, &PyList_Type, &handlers, &idle_ns))
    return nullptr;
  if (geometry_bytes != sizeof terms.geometry)
    return PyErr_Format(PyExc_ValueError, "that is not a geometry");
  std::memcpy(&terms.geometry, geometry, geometry_bytes);
  for (Py_ssize_t i = 0; i < PyList_GET_SIZE(handlers); ++i) {
    Terms::Handler& handler = terms.handlers.emplace_back();
    if (!PyArg_ParseTuple(PyList_GET_ITEM(handlers, i), "II", &handler.tag, &handler.bytes))
      return nullptr;
  }
  PyObject* const self = type->tp_alloc(type, 0);
  if (!self) return nullptr;
  cast(self).channel = Py_NewRef(channel);
  cast(self).board = new Switchboard(channel_of(channel), std::move(terms), idle_ns);
  return self;
}

void dealloc(PyObject* self) {
  PyTypeObject* const type = Py_TYPE(self);
  // In a forked child its mutex may be locked for good, and its regions are not mapped.
  if (channel_of(cast(self).channel).is_local()) delete cast(self).board;
  Py_DECREF(cast(self).channel);
  type->tp_free(self);
  Py_DECREF(type);
}

PyObject* run(PyObject* self, PyObject*) {
  without_gil([&] { return cast(self).board->run(), true; });
  Py_RETURN_NONE;
}

PyObject* stop(PyObject* self, PyObject* args) {
  u64 patience_ns;
  if (!PyArg_ParseTuple(args, "K", &patience_ns)) return nullptr;
  cast(self).board->stop(patience_ns);
  Py_RETURN_NONE;
}

PyObject* attend(PyObject* self, PyObject* args) {
  int file, socket;
  if (!PyArg_ParseTuple(args, "ii", &file, &socket)) return nullptr;
  if (!without_gil([&] { return cast(self).board->attend(file, socket); })) return PyErr_NoMemory();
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

PyType_Spec switchboard_spec = {"ringkernel._native.Switchboard", sizeof(SwitchboardObject), 0,
                                Py_TPFLAGS_DEFAULT, slots};

}  // namespace rk::python

// `kernel.methods`, and each of its functions. Only arguments that are already right are handled
// here; the rest go through ringkernel/_kernel/methods.py, which converts them or says what is
// wrong.
//
// Both objects are made afresh each time: a cache would keep a dropped kernel alive.
#include "port.h"
// It needs Python.h first.
#include <structmember.h>

namespace rk::python {
namespace {

// Reads a Function of methods.py. Its trees have numbers of fields for leaves.
class Function {
 public:
  explicit Function(PyObject* tuple) : tuple_(tuple) {}
  u32 tag() const { return u32(PyLong_AsLong(item(0))); }
  PyObject* parameters() const { return item(1); }
  PyObject* positions() const { return item(2); }
  Py_ssize_t request_fields() const { return PyLong_AsSsize_t(item(3)); }
  PyObject* result() const { return item(4); }
  bool splits_reply() const { return item(5) == Py_True; }
  // What a parameter is if the call leaves it out. Ellipsis if it must be given.
  PyObject* left_out(Py_ssize_t position) const { return PyTuple_GET_ITEM(item(6), position); }

 private:
  PyObject* item(int index) const { return PyTuple_GET_ITEM(tuple_, index); }
  PyObject* const tuple_;
};

struct BoundObject {
  PyObject_HEAD
  PyObject* endpoint;
  PyObject* what;  // The Functions, or for a method one Function.
  vectorcallfunc vectorcall;
};

BoundObject& cast(PyObject* self) { return *(BoundObject*)self; }

PyObject* bind(PyTypeObject* type, PyObject* endpoint, PyObject* what, vectorcallfunc vectorcall) {
  BoundObject* const bound = PyObject_GC_New(BoundObject, type);
  if (!bound) return nullptr;
  bound->endpoint = Py_NewRef(endpoint);
  bound->what = Py_NewRef(what);
  bound->vectorcall = vectorcall;
  PyObject_GC_Track(bound);
  return (PyObject*)bound;
}

constexpr Py_ssize_t kMostLeaves = 64;

// Puts each leaf of `value` in its place, borrowed. False unless it has just the tree's structure.
bool flatten(PyObject* tree, PyObject* value, PyObject** leaves) {
  if (PyLong_CheckExact(tree)) return leaves[PyLong_AsSsize_t(tree)] = value, true;
  if (tree == Py_None) return value == Py_None;
  if (PyDict_CheckExact(tree)) {
    if (!PyDict_CheckExact(value) || PyDict_GET_SIZE(value) != PyDict_GET_SIZE(tree)) return false;
    PyObject *key, *part;
    for (Py_ssize_t at = 0; PyDict_Next(value, &at, &key, &part);) {
      PyObject* const branch = PyUnicode_CheckExact(key) ? PyDict_GetItem(tree, key) : nullptr;
      if (!branch || !flatten(branch, part, leaves)) return false;
    }
    return true;
  }
  if ((!PyTuple_CheckExact(value) && !PyList_CheckExact(value)) || Py_SIZE(value) != Py_SIZE(tree))
    return false;
  for (Py_ssize_t i = 0; i < Py_SIZE(tree); ++i)
    if (!flatten(PySequence_Fast_ITEMS(tree)[i], PySequence_Fast_ITEMS(value)[i], leaves))
      return false;
  return true;
}

// The same for all arguments. No Python code runs, so nothing can free a leaf.
bool flatten(Function function, PyObject* const* args, Py_ssize_t count, PyObject* keywords,
             PyObject** leaves) {
  PyObject* const trees = function.parameters();
  const Py_ssize_t named = keywords ? PyTuple_GET_SIZE(keywords) : 0;
  if (count > PyTuple_GET_SIZE(trees) || function.request_fields() > kMostLeaves) return false;
  Py_ssize_t missing = 0;
  for (Py_ssize_t i = count; i < PyTuple_GET_SIZE(trees); ++i) {  // Keywords then replace these.
    PyObject* const value = function.left_out(i);
    if (value == Py_Ellipsis) {
      ++missing;
    } else if (!flatten(PyTuple_GET_ITEM(trees, i), value, leaves)) {
      return false;
    }
  }
  for (Py_ssize_t i = 0; i < count + named; ++i) {
    Py_ssize_t position = i;
    if (i >= count) {
      PyObject* const name = PyTuple_GET_ITEM(keywords, i - count);
      PyObject* const found =
          PyUnicode_CheckExact(name) ? PyDict_GetItem(function.positions(), name) : nullptr;
      if (!found || (position = PyLong_AsSsize_t(found)) < count) return false;
      missing -= function.left_out(position) == Py_Ellipsis;
    }
    if (!flatten(PyTuple_GET_ITEM(trees, position), args[i], leaves)) return false;
  }
  return !missing;
}

Ref unflatten(PyObject* tree, PyObject* const* leaves) {
  if (PyLong_CheckExact(tree)) return Ref::borrow(leaves[PyLong_AsSsize_t(tree)]);
  if (tree == Py_None) return Ref::borrow(tree);
  if (PyDict_CheckExact(tree)) {
    Ref dict(PyDict_New());
    PyObject *key, *branch;
    for (Py_ssize_t at = 0; dict && PyDict_Next(tree, &at, &key, &branch);) {
      const Ref part = unflatten(branch, leaves);
      if (!part || PyDict_SetItem(dict.get(), key, part.get()) < 0) return Ref();
    }
    return dict;
  }
  Ref sequence((PyList_CheckExact(tree) ? PyList_New : PyTuple_New)(Py_SIZE(tree)));
  for (Py_ssize_t i = 0; sequence && i < Py_SIZE(tree); ++i) {
    Ref part = unflatten(PySequence_Fast_ITEMS(tree)[i], leaves);
    if (!part) return Ref();
    PySequence_Fast_ITEMS(sequence.get())[i] = part.release();
  }
  return sequence;
}

Ref request_by_python(PyObject* function, PyObject* const* args, Py_ssize_t count,
                      PyObject* keywords) {
  const Ref convert(PyObject_GetAttrString(function, "request_for"));
  return Ref(convert ? PyObject_Vectorcall(convert.get(), args, count, keywords) : nullptr);
}

// Making it may run the garbage collector, and so any code: the leaves are owned before that.
Ref tuple_of(PyObject* const* leaves, Py_ssize_t count) {
  std::for_each(leaves, leaves + count, Py_IncRef);
  Ref tuple(PyTuple_New(count));
  if (tuple) std::copy(leaves, leaves + count, PySequence_Fast_ITEMS(tuple.get()));
  if (!tuple) std::for_each(leaves, leaves + count, Py_DecRef);
  return tuple;
}

// Null with no exception set means that it is to be tried again.
PyObject* call_port(const BoundObject& self, PyObject* const* args, Py_ssize_t count,
                    PyObject* keywords) {
  if (!is_usable(self.endpoint)) return nullptr;
  port_of(self.endpoint).channel->ring.expect_call();
  const Function function(self.what);
  const Deadline deadline;
  Encoded encoded;
  Codecs* const own = address(self.endpoint, function.tag(), encoded);
  if (!own) return nullptr;

  PyObject* leaves[kMostLeaves];
  leaves[0] = Py_None;
  const bool is_flat = flatten(function, args, count, keywords, leaves);
  const Py_ssize_t fields = function.request_fields();
  Ref request;
  if (!(is_flat && fields && own->request.has_fields() && own->request.pack(leaves, encoded))) {
    request = is_flat && !fields ? Ref::borrow(leaves[0])
              : is_flat && !own->request.has_fields()
                  ? tuple_of(leaves, fields)
                  : request_by_python(self.what, args, count, keywords);
    if (!request || !encode(self.endpoint, *own, request.get(), deadline, encoded)) return nullptr;
  }

  const bool splits = function.splits_reply() && own->reply.has_fields();
  const Ref reply(round_trip(self.endpoint, *own, encoded, deadline, nullptr, splits));
  if (!reply) return nullptr;
  PyObject* const whole = reply.get();
  if (function.splits_reply() && !splits)
    return PyObject_CallMethod(self.what, "result_for", "(O)", whole);
  return unflatten(function.result(), splits ? PySequence_Fast_ITEMS(whole) : &whole).release();
}

PyObject* call_here(PyObject* self, PyObject* const* args, size_t flags, PyObject* keywords) {
  PyObject* result;
  do result = call_port(cast(self), args, PyVectorcall_NARGS(flags), keywords);
  while (!result && !PyErr_Occurred());
  return result;
}

// For an endpoint that is written in Python, as a cluster's are.
PyObject* call_by_python(PyObject* self, PyObject* const* args, size_t flags, PyObject* keywords) {
  const BoundObject& bound = cast(self);
  const Ref request = request_by_python(bound.what, args, PyVectorcall_NARGS(flags), keywords);
  if (!request) return nullptr;
  return PyObject_CallMethod(bound.what, "call", "OO", bound.endpoint, request.get());
}

PyObject* method_named(PyObject* self, PyObject* name) {
  const BoundObject& bound = cast(self);
  if (PyObject* const function = PyDict_GetItemWithError(bound.what, name))
    return bind(method_type, bound.endpoint, function, bound.vectorcall);
  if (PyErr_Occurred()) return nullptr;
  if (PyObject* const found = PyObject_GenericGetAttr(self, name)) return found;
  PyErr_Clear();
  const Ref error(PyObject_CallMethod(bound.endpoint, "_unknown_handler", "(O)", name));
  return error ? PyErr_Format(PyExc_AttributeError, "%S", error.get()) : nullptr;
}

PyObject* create(PyTypeObject* type, PyObject* args, PyObject*) {
  PyObject *endpoint, *functions;
  if (!PyArg_ParseTuple(args, "OO!", &endpoint, &PyDict_Type, &functions)) return nullptr;
  return bind(type, endpoint, functions, call_by_python);
}

PyObject* repr(PyObject* self) { return PyObject_Repr(cast(self).what); }

PyObject* attribute_of_function(PyObject* self, void* name) {
  return PyObject_GetAttrString(cast(self).what, (const char*)name);
}

int traverse(PyObject* self, visitproc visit, void* arg) {
  Py_VISIT(Py_TYPE(self));
  Py_VISIT(cast(self).endpoint);
  Py_VISIT(cast(self).what);
  return 0;
}

void dealloc(PyObject* self) {
  PyTypeObject* const type = Py_TYPE(self);
  PyObject_GC_UnTrack(self);
  Py_DECREF(cast(self).endpoint);
  Py_DECREF(cast(self).what);
  type->tp_free(self);
  Py_DECREF(type);
}

PyMethodDef methods[] = {
    {"__dir__", [](PyObject* self, PyObject*) { return PyDict_Keys(cast(self).what); }, METH_NOARGS,
     nullptr},
    {},
};

PyType_Slot methods_slots[] = {
    {Py_tp_doc, (void*)"Each of a kernel's handlers, as a function that sends one message."},
    {Py_tp_new, (void*)create},
    {Py_tp_dealloc, (void*)dealloc},
    {Py_tp_traverse, (void*)traverse},
    {Py_tp_getattro, (void*)method_named},
    {Py_tp_repr, (void*)repr},
    {Py_tp_methods, methods},
    {},
};

PyMemberDef members[] = {
    {"__vectorcalloffset__", T_PYSSIZET, offsetof(BoundObject, vectorcall), READONLY, nullptr},
    {},
};

PyGetSetDef getters[] = {
    {"__name__", attribute_of_function, nullptr, nullptr, (void*)"name"},
    {"__signature__", attribute_of_function, nullptr, nullptr, (void*)"for_inspect"},
    {},
};

PyType_Slot method_slots[] = {
    {Py_tp_dealloc, (void*)dealloc},
    {Py_tp_traverse, (void*)traverse},
    {Py_tp_call, (void*)PyVectorcall_Call},
    {Py_tp_repr, (void*)repr},
    {Py_tp_members, members},
    {Py_tp_getset, getters},
    {},
};

constexpr unsigned kFlags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_IMMUTABLETYPE;

}  // namespace

PyObject* methods_of(PyObject* endpoint, void*) {
  if (!((PortObject*)endpoint)->port && !is_usable(endpoint)) return nullptr;
  return bind(methods_type, endpoint, port_of(endpoint).functions.get(), call_here);
}

PyTypeObject *methods_type, *method_type;
PyType_Spec methods_spec = {"ringkernel._native.Methods", sizeof(BoundObject), 0, kFlags,
                            methods_slots};
PyType_Spec method_spec = {"ringkernel._native.Method", sizeof(BoundObject), 0,
                           kFlags | Py_TPFLAGS_HAVE_VECTORCALL | Py_TPFLAGS_DISALLOW_INSTANTIATION,
                           method_slots};

}  // namespace rk::python

// A capsule's destructor has to be native: it can run on any thread, and while an exception is
// being raised.
#include "dlpack.h"

namespace rk::python::dlpack {
namespace {

struct ExchangeApi {
  u32 major, minor;
  void *older, *allocate;
  int (*from_object)(PyObject*, Versioned**);
  void *to_object, *view_of_object;
  int (*current_stream)(int device_type, int device_id, void** stream);
};

const ExchangeApi* api_in(PyObject* table) {
  constexpr const char* kName = "dlpack_exchange_api";
  if (!PyCapsule_IsValid(table, kName)) return nullptr;
  const ExchangeApi* const api = (const ExchangeApi*)PyCapsule_GetPointer(table, kName);
  return api->major == 1 ? api : nullptr;
}

// A consumer that takes the tensor over renames its capsule.
template <class Managed>
PyObject* capsule_of(Managed* managed) {
  PyObject* const capsule = PyCapsule_New(managed, Managed::kName, [](PyObject* self) {
    if (!PyCapsule_IsValid(self, Managed::kName)) return;
    Managed* const unused = (Managed*)PyCapsule_GetPointer(self, Managed::kName);
    if (unused->deleter) unused->deleter(unused);
  });
  if (!capsule && managed->deleter) managed->deleter(managed);
  return capsule;
}

template <class Managed>
PyObject* export_as(PyObject* owner, const Tensor& tensor, std::vector<std::int64_t> extents) {
  struct Export {
    Managed managed;
    PyObject* owner;
    std::vector<std::int64_t> extents;  // The shape, then the strides.
  };
  Export* const out = new Export{{}, Py_NewRef(owner), std::move(extents)};
  out->managed.tensor = tensor;
  out->managed.tensor.shape = out->extents.data();
  out->managed.tensor.strides = out->extents.data() + tensor.ndim;
  out->managed.context = out;
  out->managed.deleter = [](Managed* managed) {
    if (!Py_IsInitialized()) return;
    const PyGILState_STATE gil = PyGILState_Ensure();
    Py_DECREF(((Export*)managed->context)->owner);
    PyGILState_Release(gil);
    delete (Export*)managed->context;
  };
  return capsule_of(&out->managed);
}

}  // namespace

bool Tensor::is_contiguous() const {
  bool in_order = true;
  std::int64_t stride = 1;
  for (int axis = ndim; strides && axis--; stride *= shape[axis])
    in_order &= shape[axis] == 1 || strides[axis] == stride;
  return in_order || stride == 0;
}

PyObject* export_array(PyObject*, PyObject* args) {
  PyObject *owner, *shape;
  Tensor tensor{};
  int versioned, is_copied;
  if (!PyArg_ParseTuple(args, "OK(ii)(bb)O!pp", &owner, &tensor.data, &tensor.device_type,
                        &tensor.device_id, &tensor.code, &tensor.bits, &PyTuple_Type, &shape,
                        &versioned, &is_copied))
    return nullptr;
  tensor.lanes = 1;
  tensor.ndim = int(PyTuple_GET_SIZE(shape));
  std::vector<std::int64_t> extents(2 * tensor.ndim);
  std::int64_t stride = 1;
  for (int axis = tensor.ndim; axis--; stride *= extents[axis]) {
    extents[axis] = PyLong_AsLongLong(PyTuple_GET_ITEM(shape, axis));
    extents[tensor.ndim + axis] = stride;
  }
  if (PyErr_Occurred()) return nullptr;
  if (!versioned) return export_as<Unversioned>(owner, tensor, extents);
  PyObject* const capsule = export_as<Versioned>(owner, tensor, extents);
  if (capsule && is_copied)
    ((Versioned*)PyCapsule_GetPointer(capsule, Versioned::kName))->flags |= Versioned::kIsCopied;
  return capsule;
}

PyObject* read_capsule(PyObject*, PyObject* capsule) {
  const Tensor* tensor;
  bool read_only = false;
  if (PyCapsule_IsValid(capsule, Unversioned::kName)) {
    tensor = &((Unversioned*)PyCapsule_GetPointer(capsule, Unversioned::kName))->tensor;
  } else if (const auto* managed = (Versioned*)PyCapsule_GetPointer(capsule, Versioned::kName)) {
    if (managed->major != 1) return PyErr_Format(PyExc_BufferError, "DLPack %u", managed->major);
    tensor = &managed->tensor;
    read_only = managed->flags & Versioned::kReadOnly;
  } else {
    return nullptr;
  }
  Ref shape(PyTuple_New(tensor->ndim));
  for (int axis = 0; shape && axis < tensor->ndim; ++axis) {
    PyObject* const length = PyLong_FromLongLong(tensor->shape[axis]);
    if (!length) return nullptr;
    PyTuple_SET_ITEM(shape.get(), axis, length);
  }
  return Py_BuildValue("K(ii)(ii)NNN", u64(tensor->data) + tensor->byte_offset, tensor->device_type,
                       tensor->device_id, tensor->lanes == 1 ? tensor->code : -1, tensor->bits,
                       shape.release(), PyBool_FromLong(tensor->is_contiguous()),
                       PyBool_FromLong(read_only));
}

Ref exchange(PyObject* table, PyObject* array, const Versioned*& managed, void*& stream) {
  if (!api_in(table)) return Ref::borrow(Py_None);
  const ExchangeApi& api = *api_in(table);
  Versioned* made;
  if (api.from_object(array, &made)) return Ref();
  Ref capsule(capsule_of(made));
  if (!capsule) return Ref();
  managed = made;
  stream = nullptr;
  const Tensor& tensor = made->tensor;
  if (tensor.device_type == kCuda && api.current_stream(kCuda, tensor.device_id, &stream))
    return Ref();
  return capsule;
}

PyObject* current_stream(PyObject*, PyObject* args) {
  PyObject* table;
  int type, id;
  void* stream = nullptr;
  if (!PyArg_ParseTuple(args, "O(ii)", &table, &type, &id)) return nullptr;
  const ExchangeApi* const api = api_in(table);
  if (!api) Py_RETURN_NONE;
  if (type == kCuda && api->current_stream(kCuda, id, &stream)) return nullptr;
  return PyLong_FromVoidPtr(stream);
}

PyObject* exchange_array(PyObject*, PyObject* args) {
  PyObject *table, *array;
  const Versioned* managed;
  void* stream;
  if (!PyArg_ParseTuple(args, "OO", &table, &array)) return nullptr;
  Ref capsule = exchange(table, array, managed, stream);
  if (!capsule || capsule.get() == Py_None) return capsule.release();
  return Py_BuildValue("NK", capsule.release(), u64(stream));
}

}  // namespace rk::python::dlpack

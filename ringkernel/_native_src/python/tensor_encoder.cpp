#include "tensor_encoder.h"

#include <cstring>

#include "dlpack.h"

namespace rk::python {
namespace {

template <int>
Ref attribute(PyObject* object, const char* name) {
  static PyObject* const interned = PyUnicode_InternFromString(name);
  Ref value(PyObject_GetAttr(object, interned));
  if (!value) PyErr_Clear();
  return value;
}
#define RK_ATTRIBUTE(object, name) attribute<__LINE__>(object, name)

}  // namespace

bool TensorEncoder::init(PyObject* shortcut) {
  PyObject *fields, *buffer_type, *note_write;
  if (!PyArg_ParseTuple(shortcut, "O!IOO", &PyList_Type, &fields, &bytes_, &buffer_type,
                        &note_write))
    return false;
  buffer_type_ = Ref::borrow(buffer_type);
  note_write_ = Ref::borrow(note_write);
  for (Py_ssize_t i = 0; i < PyList_GET_SIZE(fields); ++i) {
    Field& field = fields_.emplace_back();
    PyObject *name, *codec;
    if (!PyArg_ParseTuple(PyList_GET_ITEM(fields, i), "OIOipi", &name, &field.offset, &codec,
                          &field.axes, &field.readonly, &field.code) ||
        !field.plain.init(codec))
      return false;
    field.name = Ref::borrow(name);
  }
  return true;
}

PyObject* TensorEncoder::part_of(PyObject* value, size_t index) const {
  PyObject* const name = fields_[index].name.get();
  const Py_ssize_t count = Py_ssize_t(fields_.size());
  if (name == Py_None) return value;
  if (PyTuple_CheckExact(value) && PyTuple_GET_SIZE(value) == count)
    return PyTuple_GET_ITEM(value, index);
  if (PyDict_CheckExact(value) && PyDict_GET_SIZE(value) == count)
    return PyDict_GetItem(value, name);
  return nullptr;
}

bool TensorEncoder::put_plain(const Field& field, PyObject* value, u8* to) const {
  Encoded part;
  if (!field.plain.view(value, part)) return false;
  std::memcpy(to, part.request.data, part.request.bytes);
  return true;
}

// These two return what keeps the array alive.
Ref TensorEncoder::put_buffer(const Field& field, PyObject* buffer, u8* to,
                              const ChannelObject& channel) const {
  Ref storage = RK_ATTRIBUTE(buffer, "_storage");
  const Ref pool = RK_ATTRIBUTE(buffer, "_pool");
  const Ref dtype = RK_ATTRIBUTE(buffer, "_dtype");
  const Ref view = RK_ATTRIBUTE(buffer, "_view");
  if (storage.get() == Py_None || pool.get() != channel.pool || !view ||
      dtype.get() != (PyObject*)field.plain.dtype() ||
      PyBytes_Size(view.get()) != Py_ssize_t(sizeof(u64)) * (1 + field.axes))
    return Ref();
  std::memcpy(to, PyBytes_AS_STRING(view.get()), PyBytes_GET_SIZE(view.get()));
  return storage;
}

Ref TensorEncoder::put_foreign(const Field& field, PyObject* array, u8* to,
                               const ChannelObject& channel, std::vector<void*>& streams) const {
  const Ref table = RK_ATTRIBUTE((PyObject*)Py_TYPE(array), "__dlpack_c_exchange_api__");
  if (!table || field.code == dlpack::kComplex) return Ref();
  // PyTorch exports a lazily negated or conjugated view as if it were not one.
  if (const Ref is_neg = RK_ATTRIBUTE(array, "is_neg"))
    if (Ref(PyObject_CallNoArgs(is_neg.get())).get() != Py_False) return Ref();
  // It can also give a tensor other memory, as `module.double()` does. An alias keeps the old.
  const Ref detach = RK_ATTRIBUTE(array, "detach");
  const Ref alias = detach ? Ref(PyObject_CallNoArgs(detach.get())) : Ref::borrow(array);
  if (!alias) return Ref();
  const dlpack::Versioned* managed;
  void* stream;
  Ref capsule = dlpack::exchange(table.get(), alias.get(), managed, stream);
  if (!capsule || capsule.get() == Py_None) return Ref();

  const dlpack::Tensor& tensor = managed->tensor;
  const u32 element_bytes = field.plain.fixed_bytes();
  const u64 address = u64(tensor.data) + tensor.byte_offset;
  if (tensor.device_type != channel.device_type || tensor.device_id != channel.device_id ||
      tensor.ndim != field.axes || tensor.code != field.code || tensor.bits != 8 * element_bytes ||
      tensor.lanes != 1 || address % element_bytes || !tensor.is_contiguous() ||
      (managed->flags & dlpack::Versioned::kReadOnly && !field.readonly))
    return Ref();
  if (!field.readonly && !Ref(PyObject_CallOneArg(note_write_.get(), array))) return Ref();
  std::memcpy(to, &address, sizeof address);
  std::memcpy(to + sizeof address, tensor.shape, tensor.ndim * sizeof *tensor.shape);
  if (std::find(streams.begin(), streams.end(), stream) == streams.end()) streams.push_back(stream);
  return capsule;
}

bool TensorEncoder::encode(PyObject* value, const ChannelObject& channel, Encoded& encoded) const {
  const auto give_up = [] { return PyErr_Clear(), false; };
  const Ref payload(PyBytes_FromStringAndSize(nullptr, bytes_));
  Ref kept(PyList_New(0));
  if (!payload || !kept || PyList_Append(kept.get(), payload.get()) < 0) return give_up();
  u8* const bytes = (u8*)std::memset(PyBytes_AS_STRING(payload.get()), 0, bytes_);
  std::vector<void*> streams;
  for (size_t i = 0; i < fields_.size(); ++i) {
    const Field& field = fields_[i];
    const Ref part = Ref::borrow(part_of(value, i));
    if (!part) return give_up();
    u8* const to = bytes + field.offset;
    if (!field.axes) {
      if (put_plain(field, part.get(), to)) continue;
      return give_up();
    }
    const Ref keeper = (PyObject*)Py_TYPE(part.get()) == buffer_type_.get()
                           ? put_buffer(field, part.get(), to, channel)
                           : put_foreign(field, part.get(), to, channel, streams);
    if (!keeper || PyList_Append(kept.get(), keeper.get()) < 0) return give_up();
  }
  for (void* const stream : streams)
    if (!without_gil([&] { return channel.channel->residency.is_idle(stream); })) return false;
  encoded.request.data = bytes;
  encoded.request.bytes = bytes_;
  encoded.owner = std::move(kept);
  return encoded.borrows = true;
}

}  // namespace rk::python

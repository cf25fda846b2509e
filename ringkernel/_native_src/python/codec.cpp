#include "codec.h"

#include <numpy/arrayscalars.h>

#include <cfloat>
#include <cmath>
#include <cstring>

namespace rk::python {
namespace {

// False unless it is Python's int or bool, or NumPy's int64, and fits.
bool read_integer(PyObject* value, long long& number) {
  if (PyLong_CheckExact(value) || PyBool_Check(value)) {
    int overflow;
    number = PyLong_AsLongLongAndOverflow(value, &overflow);
    return !overflow;
  }
  if (!Py_IS_TYPE(value, &PyLongArrType_Type)) return false;
  return number = PyArrayScalar_VAL(value, Long), true;
}

// False unless a double holds it exactly, so that it is rounded once at most.
bool read_real(PyObject* value, double& number) {
  if (PyFloat_CheckExact(value) || Py_IS_TYPE(value, &PyDoubleArrType_Type))
    return number = PyFloat_AS_DOUBLE(value), true;
  if (Py_IS_TYPE(value, &PyFloatArrType_Type))
    return number = PyArrayScalar_VAL(value, Float), true;
  constexpr long long kLimit = 1ll << DBL_MANT_DIG;
  long long whole;
  if (!read_integer(value, whole) || whole < -kLimit || whole > kLimit) return false;
  return number = double(whole), true;
}

// False if it is out of range.
bool write_real(double wide, bool is_narrow, u8* to) {
  if (!is_narrow) return std::memcpy(to, &wide, sizeof wide), true;
  if (std::fabs(wide) > FLT_MAX && !std::isinf(wide)) return false;
  const float narrow = float(wide);
  return std::memcpy(to, &narrow, sizeof narrow), true;
}

}  // namespace

bool Codec::init(PyObject* description) {
  PyObject *name, *dtype_object, *shape, *encode, *decode, *fields;
  int kind;
  if (!PyArg_ParseTuple(description, "OiO!O!IOOO!I", &name, &kind, &PyArrayDescr_Type,
                        &dtype_object, &PyTuple_Type, &shape, &max_length_, &encode, &decode,
                        &PyTuple_Type, &fields, &offset_))
    return false;
  name_ = Ref::borrow(name);
  kind_ = Kind(kind);
  dtype_ = Ref::borrow(dtype_object);
  encode_ = Ref::borrow(encode);
  decode_ = Ref::borrow(decode);
  bytes_ = u32(PyDataType_ELSIZE(dtype()));
  for (Py_ssize_t axis = 0; axis < PyTuple_GET_SIZE(shape); ++axis) {
    shape_.push_back(PyLong_AsSsize_t(PyTuple_GET_ITEM(shape, axis)));
    bytes_ *= u32(shape_.back());
  }
  for (Py_ssize_t i = 0; kind_ == kFixed && i < PyTuple_GET_SIZE(fields); ++i)
    if (!fields_.emplace_back().init(PyTuple_GET_ITEM(fields, i))) return false;
  return !PyErr_Occurred();
}

// `leading` axes of any length come before the shape.
bool Codec::matches(PyObject* value, int leading) const {
  PyArrayObject* const array = (PyArrayObject*)value;
  return PyArray_NDIM(array) == int(shape_.size()) + leading &&
         std::equal(shape_.begin(), shape_.end(), PyArray_DIMS(array) + leading) &&
         (PyArray_DESCR(array) == dtype() || PyArray_EquivTypes(PyArray_DESCR(array), dtype()));
}

bool Codec::describes(PyObject* value) const {
  return kind_ == kFixed && PyArray_Check(value) && matches(value, 0);
}

bool Codec::view_scalar(PyObject* value, u8* to) const {
  const int type = dtype()->type_num;
  if (Py_TYPE(value) == dtype()->typeobj && type != NPY_VOID) {
    PyArray_ScalarAsCtype(value, to);
    return true;
  }
  if (PyBool_Check(value) && type == NPY_BOOL) return *to = value == Py_True, true;
  if (double real; type == NPY_FLOAT64 || type == NPY_FLOAT32)
    return read_real(value, real) && write_real(real, type == NPY_FLOAT32, to);
  if (long long wide; PyTypeNum_ISINTEGER(type) || type == NPY_BOOL) {
    static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__);
    if (!read_integer(value, wide)) return false;
    const bool is_signed = PyTypeNum_ISSIGNED(type);
    const u32 bits = type == NPY_BOOL ? 1 : std::min(8 * bytes_ - is_signed, 63u);
    if (const long long beyond = wide >> bits; beyond != 0 && !(is_signed && beyond == -1))
      return false;
    std::memcpy(to, &wide, bytes_);
    return true;
  }
  if (Py_complex number = {}; type == NPY_COMPLEX128 || type == NPY_COMPLEX64) {
    if (PyComplex_CheckExact(value) || Py_IS_TYPE(value, &PyCDoubleArrType_Type)) {
      number = PyComplex_AsCComplex(value);
    } else if (!read_real(value, number.real)) {
      return false;
    }
    const bool is_narrow = type == NPY_COMPLEX64;
    return write_real(number.real, is_narrow, to) &&
           write_real(number.imag, is_narrow, to + bytes_ / 2);
  }
  return false;
}

bool Codec::view(PyObject* value, Encoded& encoded) const {
  Request& request = encoded.request;
  const auto found = [&](const void* data, Py_ssize_t bytes) {
    request.data = data;
    request.bytes = u32(bytes);
    return true;
  };
  if (kind_ == kNothing) return value == Py_None && found("", 0);
  if (kind_ == kPacked) return false;

  request.is_vector = kind_ == kVector;
  PyArrayObject* const array = (PyArrayObject*)value;
  if (PyArray_CheckExact(value)) {
    if (!matches(value, request.is_vector) || !PyArray_IS_C_CONTIGUOUS(array)) return false;
    if (!request.is_vector) return found(PyArray_DATA(array), bytes_);
    if (PyArray_DIM(array, 0) > npy_intp(max_length_)) return false;
    request.length = u32(PyArray_DIM(array, 0));
    return found(PyArray_DATA(array), request.length * bytes_);
  }
  if (!shape_.empty()) return false;
  if (!request.is_vector) return view_scalar(value, encoded.room) && found(encoded.room, bytes_);
  if (!PyBytes_CheckExact(value) || dtype()->type_num != NPY_UINT8) return false;
  request.length = u32(PyBytes_GET_SIZE(value));
  return PyBytes_GET_SIZE(value) <= max_length_ && found(PyBytes_AS_STRING(value), request.length);
}

bool Codec::pack(PyObject* const* values, Encoded& encoded) const {
  u8* record = encoded.room;
  if (bytes_ > sizeof encoded.room) {
    if (!(encoded.owner = Ref(PyBytes_FromStringAndSize(nullptr, bytes_))))
      return PyErr_Clear(), false;
    record = (u8*)PyBytes_AS_STRING(encoded.owner.get());
  }
  u32 end = 0;
  for (const Codec& field : fields_) {
    Encoded part;
    if (!field.view(*values++, part)) return false;
    if (end < field.offset_) std::memset(record + end, 0, field.offset_ - end);
    std::memcpy(record + field.offset_, part.request.data, field.bytes_);
    end = field.offset_ + field.bytes_;
  }
  if (end < bytes_) std::memset(record + end, 0, bytes_ - end);
  encoded.request.data = record;
  encoded.request.bytes = bytes_;
  return true;
}

bool Codec::view_fields(PyObject* value, Encoded& encoded) const {
  return has_fields() && PyTuple_CheckExact(value) &&
         size_t(PyTuple_GET_SIZE(value)) == fields_.size() &&
         pack(PySequence_Fast_ITEMS(value), encoded);
}

Ref Codec::new_fields() const {
  Ref tuple(PyTuple_New(Py_ssize_t(fields_.size())));
  for (size_t i = 0; tuple && i < fields_.size(); ++i) {
    Ref array = fields_[i].new_array();
    if (!array) return Ref();
    PyTuple_SET_ITEM(tuple.get(), i, array.release());
  }
  return tuple;
}

bool Codec::split(const u8* record, PyObject* fields) const {
  PyObject** item = PySequence_Fast_ITEMS(fields);
  for (const Codec& field : fields_) {
    Ref array(std::exchange(*item, nullptr));
    std::memcpy(PyArray_DATA(array.array()), record + field.offset_, field.bytes_);
    if (!(*item++ = value_of(std::move(array)))) return false;
  }
  return true;
}

// For a type with Tensors, `encode_` takes a timeout too. It returns the payload, and what keeps
// the arrays alive: a list of them, or a Claim.
bool Codec::borrow(PyObject* value, const Deadline& deadline, Encoded& encoded) const {
  PyObject* const arguments[] = {value, deadline.seconds};
  encoded.owner = Ref(PyObject_Vectorcall(encode_.get(), arguments, 2, nullptr));
  PyObject *payload, *borrowed;
  if (!encoded.owner || !PyArg_ParseTuple(encoded.owner.get(), "SO", &payload, &borrowed))
    return false;
  if (Py_IS_TYPE(borrowed, claim_type)) encoded.claim = (ClaimObject*)borrowed;
  encoded.request.data = PyBytes_AS_STRING(payload);
  encoded.request.bytes = u32(PyBytes_GET_SIZE(payload));
  return encoded.borrows = true;
}

bool Codec::encode(PyObject* value, const Deadline& deadline, Encoded& encoded) const {
  if (kind_ == kBorrowing) return borrow(value, deadline, encoded);
  if (view(value, encoded) || view_fields(value, encoded)) return true;
  encoded.owner = Ref(PyObject_CallOneArg(encode_.get(), value));
  if (!encoded.owner) return false;
  if (kind_ == kPacked && PyBytes_CheckExact(encoded.owner.get())) {
    encoded.request.data = PyBytes_AS_STRING(encoded.owner.get());
    encoded.request.bytes = u32(PyBytes_GET_SIZE(encoded.owner.get()));
    return true;
  }
  if (view(encoded.owner.get(), encoded)) return true;
  PyErr_SetString(PyExc_SystemError, "a converted request does not have its handler's type");
  return false;
}

Ref Codec::new_array() const {
  Py_INCREF(dtype());
  return Ref(PyArray_NewFromDescr(&PyArray_Type, dtype(), int(shape_.size()), shape_.data(),
                                  nullptr, nullptr, 0, nullptr));
}

PyObject* Codec::value_of(Ref array) { return PyArray_Return((PyArrayObject*)array.release()); }

PyObject* Codec::decode(const u8* payload, size_t size) const {
  if (kind_ == kNothing) Py_RETURN_NONE;
  if (kind_ == kFixed && size >= bytes_) {
    Ref array = new_array();
    if (!array) return nullptr;
    std::memcpy(PyArray_DATA(array.array()), payload, bytes_);
    return value_of(std::move(array));
  }
  if (kind_ == kVector && size >= wire::kUnitBytes) {
    u32 length;
    std::memcpy(&length, payload, sizeof length);
    if (u64(length) * bytes_ <= size - wire::kUnitBytes) {
      npy_intp shape[NPY_MAXDIMS] = {length};
      std::copy(shape_.begin(), shape_.end(), shape + 1);
      Py_INCREF(dtype());
      PyObject* const array = PyArray_NewFromDescr(&PyArray_Type, dtype(), int(shape_.size()) + 1,
                                                   shape, nullptr, nullptr, 0, nullptr);
      if (array)
        std::memcpy(PyArray_DATA((PyArrayObject*)array), payload + wire::kUnitBytes,
                    length * bytes_);
      return array;
    }
  }
  const Ref bytes(PyBytes_FromStringAndSize((const char*)payload, size));
  return bytes ? PyObject_CallOneArg(decode_.get(), bytes.get()) : nullptr;
}

}  // namespace rk::python

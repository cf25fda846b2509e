// Python values to payloads and back. Only values that are already right are handled here; the rest
// go through the Python functions of ringkernel/_kernel/codec.py, which convert them or say what is
// wrong.
#pragma once

#include "binding.h"

namespace rk::python {

// Keeps the bytes of a request alive while it is being sent.
struct Encoded {
  Request request;
  Ref owner;
  bool borrows = false;  // If so `owner` also keeps alive the arrays that the request refers to.
  ClaimObject* claim = nullptr;  // Part of `owner`.
  alignas(16) u8 room[2048];     // For a scalar, or a record that is put together here.
};

class Codec {
 public:
  enum Kind { kNothing, kFixed, kVector, kPacked, kBorrowing };

  // From a Codec of codec.py. A Vector's shape is an element's.
  bool init(PyObject* description);

  PyObject* name() const { return name_.get(); }
  Kind kind() const { return kind_; }
  PyArray_Descr* dtype() const { return (PyArray_Descr*)dtype_.get(); }
  u32 fixed_bytes() const { return bytes_; }

  bool encode(PyObject* value, const Deadline& deadline, Encoded& encoded) const;
  // The same for a value that needs no conversion. False, with no exception set, for any other.
  bool view(PyObject* value, Encoded& encoded) const;
  // Whether `value` is an array with the dtype and the shape of a fixed-size value.
  bool describes(PyObject* value) const;
  // Room for a fixed-size value, and the value that such an array stands for.
  Ref new_array() const;
  static PyObject* value_of(Ref array);
  PyObject* decode(const u8* payload, size_t size) const;

  // The rest is for a record of a fixed size.
  bool has_fields() const { return !fields_.empty(); }
  // As `view`, from a value for each field.
  bool pack(PyObject* const* values, Encoded& encoded) const;
  // A tuple with room for each field. `split` turns it into their values.
  Ref new_fields() const;
  bool split(const u8* record, PyObject* fields) const;

 private:
  bool matches(PyObject* value, int leading) const;
  bool borrow(PyObject* value, const Deadline& deadline, Encoded& encoded) const;
  bool view_scalar(PyObject* value, u8* to) const;
  bool view_fields(PyObject* value, Encoded& encoded) const;

  Kind kind_ = kNothing;
  Ref name_, dtype_, encode_, decode_;
  std::vector<npy_intp> shape_;
  std::vector<Codec> fields_;
  u32 bytes_ = 0, max_length_ = 0, offset_ = 0;
};

}  // namespace rk::python

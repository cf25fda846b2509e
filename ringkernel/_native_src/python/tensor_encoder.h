// Requests with Tensors, in the usual case: numbers of the right type, and Buffers or arrays with
// DLPack's C exchange API whose stream is idle. ringkernel/_device/borrow.py takes every other
// case.
#pragma once

#include "codec.h"

namespace rk::python {

class TensorEncoder {
 public:
  // From a Shortcut of ringkernel/_kernel/codec.py.
  bool init(PyObject* shortcut);

  // False, with no exception set, unless this is the usual case.
  bool encode(PyObject* value, const ChannelObject& channel, Encoded& encoded) const;

 private:
  struct Field {
    Ref name;  // None if the request is one Tensor.
    u32 offset;
    Codec plain;  // For a Tensor, that of its elements.
    int axes;     // Zero unless it is a Tensor.
    int readonly, code;
  };

  PyObject* part_of(PyObject* value, size_t index) const;
  bool put_plain(const Field& field, PyObject* value, u8* to) const;
  Ref put_buffer(const Field& field, PyObject* buffer, u8* to, const ChannelObject& channel) const;
  Ref put_foreign(const Field& field, PyObject* array, u8* to, const ChannelObject& channel,
                  std::vector<void*>& streams) const;

  std::vector<Field> fields_;
  u32 bytes_ = 0;
  Ref buffer_type_, note_write_;
};

}  // namespace rk::python

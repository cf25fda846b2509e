// The ABI of DLPack 1.
#pragma once

#include <cstdint>

#include "binding.h"

namespace rk::python::dlpack {

constexpr int kCuda = 2;     // A type of device.
constexpr int kComplex = 5;  // A code of a dtype.

struct Tensor {
  void* data;
  int device_type, device_id, ndim;
  u8 code, bits;
  std::uint16_t lanes;
  std::int64_t *shape, *strides;
  u64 byte_offset;

  bool is_contiguous() const;
};

struct Unversioned {
  static constexpr const char* kName = "dltensor";
  Tensor tensor;
  void* context;
  void (*deleter)(Unversioned*);
};

struct Versioned {
  static constexpr const char* kName = "dltensor_versioned";
  static constexpr u64 kReadOnly = 1, kIsCopied = 2;
  u32 major = 1, minor = 0;
  void* context;
  void (*deleter)(Versioned*);
  u64 flags = 0;
  Tensor tensor;
};

// A capsule of `array`, by way of its type's C exchange API, with what is in the capsule and the
// library's current stream. None if `table` is no such API.
Ref exchange(PyObject* table, PyObject* array, const Versioned*& managed, void*& stream);

// The module's functions. ringkernel/_native.pyi has their terms.
PyObject* export_array(PyObject*, PyObject* args);
PyObject* read_capsule(PyObject*, PyObject* capsule);
PyObject* current_stream(PyObject*, PyObject* args);
PyObject* exchange_array(PyObject*, PyObject* args);

}  // namespace rk::python::dlpack

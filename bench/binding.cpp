// The shape of `call` with no ring behind it, bound in two ways: a handler's name and 16 floats go
// in, and a new array of them comes out.
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#define NPY_NO_DEPRECATED_API NPY_1_7_API_VERSION
#include <numpy/arrayobject.h>

namespace nb = nanobind;

namespace {

constexpr npy_intp kFloats = 16;

void double_floats(const float* request, float* reply) {
  for (npy_intp i = 0; i < kFloats; ++i) reply[i] = 2 * request[i];
}

PyObject* with_c_api(PyObject*, PyObject* const* args, Py_ssize_t count) {
  PyArrayObject* const request = count == 2 ? (PyArrayObject*)args[1] : nullptr;
  if (!request || !PyUnicode_Check(args[0]) || !PyArray_CheckExact(args[1]) ||
      PyArray_TYPE(request) != NPY_FLOAT32 || PyArray_NDIM(request) != 1 ||
      PyArray_DIM(request, 0) != kFloats || !PyArray_ISCARRAY_RO(request))
    return PyErr_Format(PyExc_TypeError, "expected a name and 16 floats");
  PyObject* const reply = PyArray_SimpleNew(1, &kFloats, NPY_FLOAT32);
  if (reply)
    double_floats((float*)PyArray_DATA(request), (float*)PyArray_DATA((PyArrayObject*)reply));
  return reply;
}

using Request = nb::ndarray<const float, nb::shape<kFloats>, nb::c_contig, nb::device::cpu>;
using Reply = nb::ndarray<nb::numpy, float, nb::shape<kFloats>>;

Reply with_nanobind(nb::str, Request request) {
  float* const reply = new float[kFloats];
  double_floats(request.data(), reply);
  return Reply(reply, {kFloats}, nb::capsule(reply, [](void* p) noexcept { delete[] (float*)p; }));
}

PyMethodDef functions[] = {{"with_c_api", (PyCFunction)with_c_api, METH_FASTCALL, nullptr}, {}};

}  // namespace

NB_MODULE(bindings, module) {
  if (_import_array() < 0 || PyModule_AddFunctions(module.ptr(), functions) < 0)
    throw nb::python_error();
  module.def("with_nanobind", with_nanobind);
}

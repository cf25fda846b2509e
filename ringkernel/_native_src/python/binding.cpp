#include "binding.h"

namespace rk::python {

bool Deadline::parse(PyObject* timeout) {
  if (!timeout || timeout == Py_None) return true;
  const double value = PyFloat_AsDouble(timeout);
  if (value == -1 && PyErr_Occurred()) {
    PyErr_Format(PyExc_TypeError, "timeout must be a number of seconds or None, not %R", timeout);
    return false;
  }
  if (!(value >= 0)) {
    PyErr_Format(PyExc_ValueError, "timeout must be zero or more seconds, not %R", timeout);
    return false;
  }
  seconds = timeout;
  immediate = value == 0;
  if (value < 1e9) at = now_ns() + u64(value * 1e9);
  return true;
}

bool parse_arguments(const char* function, std::initializer_list<const char*> names, int positional,
                     int required, PyObject* const* args, Py_ssize_t count, PyObject* keywords,
                     PyObject** values) {
  if (count > positional) {
    PyErr_Format(PyExc_TypeError, "%s() takes at most %d positional arguments (%zd given)",
                 function, positional, count);
    return false;
  }
  std::copy(args, args + count, values);
  for (Py_ssize_t k = 0; keywords && k < PyTuple_GET_SIZE(keywords); ++k) {
    PyObject* const keyword = PyTuple_GET_ITEM(keywords, k);
    const auto found = std::find_if(names.begin(), names.end(), [&](const char* name) {
      return PyUnicode_CompareWithASCIIString(keyword, name) == 0;
    });
    if (found == names.end() || values[found - names.begin()]) {
      PyErr_Format(PyExc_TypeError, "%s() got an unexpected or repeated argument %R", function,
                   keyword);
      return false;
    }
    values[found - names.begin()] = args[count + k];
  }
  for (int k = 0; k < required; ++k) {
    if (values[k]) continue;
    PyErr_Format(PyExc_TypeError, "%s() is missing its argument '%s'", function, names.begin()[k]);
    return false;
  }
  return true;
}

}  // namespace rk::python

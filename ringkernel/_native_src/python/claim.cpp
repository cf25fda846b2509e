// A request of ops, for as long as it may be in flight. ringkernel/ops/_claims.py judges them.
// It is native because every such request makes one, and because no KeyboardInterrupt may come
// between a claim's end and its leaving the list. The GIL guards the list.
#include "binding.h"

namespace rk::python {
namespace {

ClaimObject* latest;

ClaimObject& cast(PyObject* self) { return *(ClaimObject*)self; }

PyObject* create(PyTypeObject* type, PyObject* args, PyObject*) {
  PyObject *work, *channel;
  if (!PyArg_UnpackTuple(args, "Claim", 2, 2, &work, &channel)) return nullptr;
  ClaimObject* const claim = (ClaimObject*)type->tp_alloc(type, 0);
  if (!claim) return nullptr;
  claim->work = Py_NewRef(work);
  claim->channel = Py_NewRef(channel);
  if ((claim->earlier = std::exchange(latest, claim))) claim->earlier->later = claim;
  return (PyObject*)claim;
}

PyObject* release(PyObject* self, PyObject*) {
  ClaimObject& claim = cast(self);
  if (claim.later || latest == &claim)
    (claim.later ? claim.later->earlier : latest) = claim.earlier;
  if (claim.earlier) claim.earlier->later = claim.later;
  claim.earlier = claim.later = nullptr;
  Py_RETURN_NONE;
}

// It gives out no claim itself, since a reference would keep that in flight.
PyObject* earlier(PyObject* self, PyObject*) {
  struct Facts {
    Ref work, channel;
    u64 until;
  };
  // Making an object may run the garbage collector, which may end a claim.
  std::vector<Facts> found;
  for (const ClaimObject* other = cast(self).earlier; other; other = other->earlier)
    found.push_back({Ref::borrow(other->work), Ref::borrow(other->channel), other->until});
  Ref list(PyList_New(0));
  for (const Facts& facts : found) {
    const Ref item(Py_BuildValue("OOK", facts.work.get(), facts.channel.get(), facts.until));
    if (!list || !item || PyList_Append(list.get(), item.get()) < 0) return nullptr;
  }
  return list.release();
}

void dealloc(PyObject* self) {
  PyTypeObject* const type = Py_TYPE(self);
  Py_DECREF(release(self, nullptr));
  Py_DECREF(cast(self).work);
  Py_DECREF(cast(self).channel);
  type->tp_free(self);
  Py_DECREF(type);
}

PyMethodDef methods[] = {
    {"release", release, METH_NOARGS, nullptr},
    {"earlier", earlier, METH_NOARGS, nullptr},
    {},
};

PyType_Slot slots[] = {
    {Py_tp_new, (void*)create},
    {Py_tp_dealloc, (void*)dealloc},
    {Py_tp_methods, methods},
    {},
};

}  // namespace

PyTypeObject* claim_type;
PyType_Spec claim_spec = {"ringkernel._native.Claim", sizeof(ClaimObject), 0, Py_TPFLAGS_DEFAULT,
                          slots};

}  // namespace rk::python

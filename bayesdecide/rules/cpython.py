"""The calls of CPython's stable C API that kernels make. An object goes by its address.

A kernel runs free of the GIL, so it makes these calls between `take_gil` and `release_gil`.
"""

from numba.types import ExternalFunction, intc, intp, void, voidptr

take_gil = ExternalFunction("PyGILState_Ensure", intc())
release_gil = ExternalFunction("PyGILState_Release", void(intc))
clear_error = ExternalFunction("PyErr_Clear", void())
add_reference = ExternalFunction("Py_IncRef", void(intp))
drop_reference = ExternalFunction("Py_DecRef", void(intp))
untrack = ExternalFunction("PyObject_GC_UnTrack", void(intp))
new_tuple = ExternalFunction("PyTuple_New", intp(intp))
set_tuple_item = ExternalFunction("PyTuple_SetItem", intc(intp, intp, intp))
list_size = ExternalFunction("PyList_Size", intp(intp))
list_item = ExternalFunction("PyList_GetItem", intp(intp, intp))
utf8 = ExternalFunction("PyUnicode_AsUTF8AndSize", voidptr(intp, intp))

"""Triton's interpreter, switched on for one launch at a time.

``TRITON_INTERPRET=1`` acts on a whole process, and only if it is set before Triton is imported.
This also makes the interpreter round as a GPU does in two places, and spares it bookkeeping that
would be most of its time. It leans on parts of Triton that are not public, as pinned.
"""

import dataclasses
import functools

import numpy as np
import pytest
import torch
import triton.language as tl
from triton.runtime import JITFunction, interpreter


def interpret(_, programs, warps, kernel, *arguments):
    """Stands in for ``launching.launch``."""
    builder = interpreter.interpreter_builder
    with pytest.MonkeyPatch.context() as patch, np.errstate(all="ignore"):
        patch.setattr(JITFunction, "__call__", lambda f, *a, **k: rewritten(f.fn)(*a, **k))
        patch.setattr(interpreter, "_convert_float", convert_bfloat16)
        patch.setattr(interpreter.ReduceOps, "sum", sum_in_pairs)
        patch.setattr(builder, "create_splat", repeat_scalar)
        # The interpreter works out whether an integer overflowed, and then ignores the answer.
        patch.setattr(builder, "options", dataclasses.replace(builder.options, sanitize_overflow=0))
        patch.setattr(interpreter, "_get_np_dtype", numpy_dtype)
        patch.setattr(tl.block_type, "__init__", make_block_type)
        patch.setattr(tl.tensor, "__init__", make_tensor)
        library = interpreter._patch_lang(tl.sum.fn)
        try:
            interpreter.InterpretedFunction(kernel.fn)[programs,](*arguments)
        finally:
            library.restore()


@functools.cache
def rewritten(function):
    return interpreter.InterpretedFunction(function).rewrite()


def convert_bfloat16(values, source, target, _):
    """A GPU rounds to the nearest bfloat16, where the interpreter would cut the digits off."""
    if target.is_bf16():
        return torch.tensor(values).bfloat16().view(torch.uint16).numpy()
    return torch.tensor(values).view(torch.bfloat16).float().numpy()


def sum_in_pairs(self, input):
    """A GPU adds in a tree, where NumPy would add one row after another."""
    values = input.handle.data
    while values.shape[self.axis] > 1:
        values = np.add(*np.split(values, 2, self.axis))
    return self.to_tensor(values if self.keep_dims else values.squeeze(self.axis), input.dtype)


def repeat_scalar(block, scalar, original=interpreter.interpreter_builder.create_splat):
    """The interpreter gives a comparison its operands' type, which Triton 3.9 refuses in a mask."""
    if scalar.data.dtype == bool:
        scalar = interpreter.TensorHandle(scalar.data, tl.int1)
    return original(block, scalar)


# Every operation describes its result's type from scratch. These remember each description.
_KNOWN = {}


def numpy_dtype(dtype, original=interpreter._get_np_dtype):
    if ("numpy", dtype.name) not in _KNOWN:
        _KNOWN["numpy", dtype.name] = original(dtype)
    return _KNOWN["numpy", dtype.name]


def make_block_type(self, element, shape, original=tl.block_type.__init__):
    key = "type", element.name, *[getattr(n, "value", n) for n in getattr(shape, "values", shape)]
    if key not in _KNOWN:
        original(self, element, shape)
        _KNOWN[key] = dict(vars(self))
    vars(self).update(_KNOWN[key])


def make_tensor(self, handle, type, original=tl.tensor.__init__):
    if ("tensor", type.name) not in _KNOWN:
        original(self, handle, type)
        _KNOWN["tensor", type.name] = dict(vars(self), handle=None)
    vars(self).update(_KNOWN["tensor", type.name], handle=handle)

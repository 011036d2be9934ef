"""Here the layers' calls on CPU tensors go to the Triton kernels, and not to Numba's.

With a GPU, each launch is carried there and back. Without one it runs in Triton's interpreter,
whose time goes by the number of tiles and hardly by their size. So it is given large tiles, except
in ``test_plans.py``, and the tests that are marked ``large`` wait for ``pytest -m large``.
"""

import functools

import pytest
import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from normalnorm.nn._backends import cuda, fused_operator
from normalnorm.nn._backends.cuda import launching, plan

COARSE = plan.Budget(tile=2**17, least=2**16, run=128, enough=4, programs=4, short=2**17)


@pytest.fixture(autouse=True)
def _on_triton(request, monkeypatch):
    pytest.importorskip("triton")
    if "set_threads" in request.fixturenames:
        pytest.skip("the CPU's threads do not concern these kernels")
    monkeypatch.setitem(fused_operator.DEVICES, "cpu", cuda)
    monkeypatch.setattr(cuda, "AUTOMATIC", True)
    if torch.cuda.is_available():
        monkeypatch.setattr(launching, "launch", functools.partial(carry, launching.launch, "cuda"))
        return
    if request.node.get_closest_marker("large") and "large" not in request.config.option.markexpr:
        pytest.skip("slow in the interpreter: ask for it with -m large")
    from .interpreter import interpret

    monkeypatch.setattr(launching, "launch", interpret)
    monkeypatch.setattr(plan, "BUDGET", COARSE)


@pytest.fixture
def memory(_on_triton, monkeypatch):
    """In the interpreter, watch every address. Anywhere, make memory NaN until it is written."""
    before, watch = torch.are_deterministic_algorithms_enabled(), None
    if not torch.cuda.is_available():
        from .memory import Memory

        watch = Memory(monkeypatch)
        monkeypatch.setattr(launching, "launch", watch.launch)
    torch._C._set_deterministic_algorithms(True)  # The public function imports the compiler.
    yield watch
    torch._C._set_deterministic_algorithms(before)


@pytest.fixture
def backend():
    """What the kernels do not cover still goes to the reference, as it does on the CPU."""
    return "auto"


def carry(launch, device, home, programs, warps, kernel, *arguments):
    """Launch on copies of the tensors, and copy each one back."""
    if home.type == "cuda":
        return launch(home, programs, warps, kernel, *arguments)
    tensors = {id(v): v for v in tree_leaves(arguments) if isinstance(v, torch.Tensor)}
    copies = {key: tensor.detach().to(device, copy=True) for key, tensor in tensors.items()}
    there = tree_map_only(torch.Tensor, lambda tensor: copies[id(tensor)], arguments)
    launch(next(iter(copies.values())).device, programs, warps, kernel, *there)
    for key, tensor in tensors.items():
        tensor.data.copy_(copies[key])

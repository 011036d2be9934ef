"""The back end for CUDA: Algorithm 1 and its gradient as Triton kernels.

From the top down: ``kernels`` asks ``plan`` how to share a call among programs, and has
``launching`` queue ``forward`` or ``backward``. Those two sweep over the ``tiles`` of their pools,
and compute with ``elementary`` and ``noise``. ``plan`` defines these terms. Triton is imported by
the first call that needs it.
"""

from .kernels import AUTOMATIC, draws, gradients, missing, normalize, track

__all__ = ["AUTOMATIC", "draws", "gradients", "missing", "normalize", "track"]

"""The CPU kernels' agreement tests, on the Triton kernels."""

from ..fused.test_agreement import *  # noqa: F403

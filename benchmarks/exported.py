"""Time a ResNet-18 in ONNX Runtime: ``python benchmarks/exported.py [--record PATH]``.

The model is in evaluation on one thread, with the default limit on the stretch and with none. Each
figure is a ratio to the plain model's time in the same run. It needs ``make interop``'s packages.
"""

import argparse
import tempfile
from pathlib import Path

import onnxruntime
import torch
from racing import Call, keep_freed_memory, ours, print_row, race
from recording import describe_run, save
from torch import Tensor, nn

from normalnorm.training.models import resnet


def in_onnx_runtime(model: nn.Module, images: Tensor) -> Call:
    """Export a model, check it against torch's output, and return a call that runs it."""
    with torch.no_grad():
        model.train()(images.exp())  # This moves each running λ off 1, and sets the limit.
        expected = model.eval()(images)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.onnx")
        torch.onnx.export(model, (images,), path, external_data=False, verbose=False)
        session = onnxruntime.InferenceSession(path, options)
    feed = {session.get_inputs()[0].name: images.numpy()}
    found = torch.from_numpy(session.run(None, feed)[0])
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4)
    return lambda: session.run(None, feed)


def main() -> None:
    parser = argparse.ArgumentParser(description="Time an exported ResNet-18 beside a plain one.")
    parser.add_argument("--record", type=Path, help="also write the results to this JSON file")
    path = parser.parse_args().record
    keep_freed_memory()
    torch.manual_seed(0)
    plain, images = resnet(), torch.randn(16, 3, 32, 32)
    models = {"torch": plain, "limit": ours(plain), "no limit": ours(plain, stretch_limit=None)}
    calls = {name: in_onnx_runtime(model, images) for name, model in models.items()}
    row = {"network": "ResNet-18", "shape": tuple(images.shape)} | race(calls, 11)
    print_row(row)
    if path:
        save(describe_run("exported", "onnxruntime") | {"rows": [row]}, path)


if __name__ == "__main__":
    main()

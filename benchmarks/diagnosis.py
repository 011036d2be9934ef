"""What ``diagnose`` costs on ResNet-50, beside the forward passes over the same images.

It needs what ``networks.py`` needs, and Linux or macOS. Each measurement has a process of its own,
so that the peak of its memory is its own too.
"""

import argparse
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import torch
from networks import load, photographs
from recording import describe_run, save

from normalnorm.experiments import diagnose

#: The number of batches, and the images in each.
CASES = ((1, 8), (10, 8), (1, 64))


def measure(diagnosing: bool, count: int, size: int) -> tuple[float, float]:
    """Return CPU seconds on one thread, and the process's peak memory in MB."""
    torch.set_num_threads(1)
    model, images = load("ResNet-50", "trained"), photographs("ResNet-50", 1)
    batches = [images[:size]] * count
    with torch.no_grad():
        model(images[:1])
        start = time.process_time()
        if diagnosing:
            diagnose(model, batches)
        else:
            for batch in batches:
                model(batch)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return time.process_time() - start, peak * (1 if sys.platform == "darwin" else 1024) / 1e6


def main() -> None:
    """Print a line for each case."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--record", type=Path, help="also write the results to this file")
    path, rows = parser.parse_args().record, []
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as fresh:
        for count, size in CASES:
            (forward, base), (seconds, peak) = (
                fresh.submit(measure, diagnosing, count, size).result()
                for diagnosing in (False, True)
            )
            rows.append(
                {"batches": count, "images": size, "forward_seconds": forward, "seconds": seconds}
                | {"forward_mb": base, "mb": peak}
            )
            print(
                f"{count} × {size} images: {seconds:.1f} s, which is {seconds / forward:.1f} "
                f"forward passes, and {peak - base:+.0f} MB on {base:.0f} MB",
                flush=True,
            )
    if path:
        save(describe_run("diagnosis", "transformers") | {"cases": rows}, path)


if __name__ == "__main__":
    main()

"""What converting does to a pretrained language model, at once and after a short fine-tuning.

The model is DistilGPT-2. The text is the prose of the Python Language Reference, as it ships in
``pydoc_data`` (copyright the Python Software Foundation, under the PSF License). This needs the
environment of ``make interop``, and about ten minutes of one core.
"""

import argparse
import copy
import hashlib
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import torch
from recording import Row, describe_run, save
from torch import Tensor
from transformers import AutoModelForCausalLM, AutoTokenizer

from normalnorm.nn import configure, convert

MODEL = "distilbert/distilgpt2"
WINDOW, HELD_OUT, STEPS, RATE, SEEDS = 128, 16, 32, 1e-4, (1, 2, 3)
#: α, the noise factor, and the steps over which both rise from 0. The first is the plain model.
ARMS = [(0, 0, 0), (0, 0.1, 0), (1, 0, 0), (1, 0.1, 0), (1, 0.4, 16), (1, 0.4, 0), (1, 1, 0)]


def prose() -> str:
    """The reference's long paragraphs, each once."""
    paragraphs = (text for name in sorted(topics) for text in topics[name].split("\n\n"))
    kept = (" ".join(text.split()) for text in paragraphs if len(text) > 300 and text[0].isalpha())
    return "\n\n".join(dict.fromkeys(kept))


@torch.no_grad()
def perplexity(model: Any, windows: Tensor) -> float:
    """In the mode that the model is in."""
    torch.manual_seed(0)
    losses = [model(part, labels=part).loss for part in windows.split(2)]
    return torch.stack(losses).mean().exp().item()


def fine_tune(model: Any, windows: Tensor, alpha: float, noise: float, ramp: int, seed: int) -> Any:
    """One window a step, with the embeddings held and the rate falling to 0."""
    torch.manual_seed(seed)
    model.get_input_embeddings().requires_grad_(False)
    optimizer = torch.optim.AdamW(model.train().parameters(), RATE, weight_decay=0, fused=True)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, STEPS)
    for step, window in enumerate(windows[torch.randperm(len(windows))[:STEPS]].split(1)):
        share = min(1, step / ramp) if ramp else 1
        configure(model, alpha=alpha * share, noise_factor=noise * share)
        optimizer.zero_grad()
        model(window, labels=window).loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
        schedule.step()
    return model


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--record", type=Path, help="write the results to this file")
    path = parser.parse_args().record
    record, text = describe_run("fine-tuning", "transformers", "numba"), prose()
    tokens = AutoTokenizer.from_pretrained(MODEL)(text, verbose=False).input_ids
    windows = torch.tensor(tokens).unfold(0, WINDOW, WINDOW)
    training, held_out = windows[:-HELD_OUT], windows[-HELD_OUT:]
    model = convert(AutoModelForCausalLM.from_pretrained(MODEL))

    at_once: list[Row] = []
    for alpha in (0, 1):
        for noise in (None, 0, 0.1, 0.2, 0.4, 1):  # None stands for evaluation.
            configure(model, alpha=alpha, noise_factor=noise or 0).train(noise is not None)
            score = perplexity(model, held_out)
            at_once.append({"alpha": alpha, "noise_factor": noise, "perplexity": score})
            print(at_once[-1], flush=True)
    tuned: list[Row] = []
    for alpha, noise, ramp in ARMS:
        runs = (fine_tune(copy.deepcopy(model), training, alpha, noise, ramp, s) for s in SEEDS)
        scores = [perplexity(run.eval(), held_out) for run in runs]
        tuned.append({"alpha": alpha, "noise_factor": noise, "ramp": ramp, "perplexity": scores})
        print(tuned[-1], flush=True)

    record |= {"model": MODEL, "text_sha256": hashlib.sha256(text.encode()).hexdigest()}
    record |= {"window": WINDOW, "held_out": HELD_OUT, "steps": STEPS, "rate": RATE, "seeds": SEEDS}
    if path:
        save(record | {"at_once": at_once, "tuned": tuned}, path)


if __name__ == "__main__":
    main()

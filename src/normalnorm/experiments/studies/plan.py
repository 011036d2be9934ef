"""The book's studies: their recipes, their seeds and the comparisons to be made.

The order of work is part of the method.

1. The studies named ``recipe`` train plain networks on the validation split. Of each network's
   recipes, the most accurate one that fits 99% of its training images is frozen, or the most
   accurate if none fits. The deep network's must also be steady: over four seeds, its validation
   accuracy must have a standard deviation of one point at most, or else the next best is tried.
2. Each arm's recipe and seeds, and its comparisons, were committed before its runs began.
3. ``strengths`` gives each kind of noise the factor with the best validation accuracy.
4. The other studies have other seeds than the tuning had, and are scored on the whole test set
   after the last epoch. Comparisons are paired by seed, with Holm's correction within each study.

The studies of a rough start, and of augmentation to the end, are planned in :mod:`.long_plan`.
"""

from collections.abc import Mapping
from itertools import product
from typing import Any

from normalnorm.experiments.studies.arms import ARMS
from normalnorm.experiments.studies.jobs import Arm, Study, four_arms
from normalnorm.experiments.studies.long_plan import LONG_STUDIES
from normalnorm.training.recipe import PRESETS

Options = Mapping[str, Any]

SMALL: Options = {
    "data": "cifar10",
    "train_size": 5120,
    "held_out_size": 512,
    "epochs": 30,
    "lr": 0.03,
    "weight_decay": 0.02,
}
#: Half of the cost, for the layers that have no fused kernel.
NARROW: Options = {**SMALL, "width": 8}
VIT: Options = {
    **SMALL,
    "model": "vit",
    "width": 32,
    "epochs": 25,
    "optimizer": "adamw",
    "lr": 0.01,
    "weight_decay": 0.05,
}
FULL: Options = {
    **SMALL,
    "train_size": None,
    "model": "resnet10",
    "width": 8,
    "epochs": 6,
    "lr": 0.1,
    "weight_decay": 5e-4,
}

#: The paper's ResNet-18 and initial weights, at an eighth of the width.
_DEEP: Options = {
    **SMALL,
    "model": "resnet18",
    "width": 8,
    "init": "kaiming",
    "epochs": 40,
    "channels_last": True,
}
_BATCH_16: Options = {**SMALL, "batch_size": 16}

#: Each kind of noise, as changes to the whole layer, and the factors that are tried for it.
NOISES: dict[str, Options] = {
    "scaled": {},
    "unscaled": {"noise": "unscaled"},
    "dropout": {"noise": "dropout"},
}
FACTORS = (0.2, 0.4, 0.8)
#: What ``strengths`` chose.
CHOSEN_FACTORS = {"scaled": 0.4, "unscaled": 0.4, "dropout": 0.4}

_PLAIN, _TRANSFORM, _NOISE, _BOTH = (
    ARMS[name] for name in ("BatchNorm", "transform alone", "noise alone", "both")
)


def _arm(name: str, *options: Options, seeds: int = 3, inspected: bool = False) -> Arm:
    merged = {key: value for part in options for key, value in part.items()}
    return Arm(name, merged, range(1, seeds + 1), inspected)


def _trial(name: str, *options: Options) -> Arm:
    return Arm(f"tune-{name}", _arm(name, *options, {"validation": True}).options, range(1))


def _grid(name: str, options: Options, rates: tuple[float, ...]) -> tuple[Arm, ...]:
    """Try a plain network at each rate, with each of three weight decays."""
    return tuple(
        _trial(f"{name}-{rate}-{decay}", options, _PLAIN, {"lr": rate, "weight_decay": decay})
        for rate, decay in product(rates, (5e-4, 5e-3, 0.02))
    )


def _recipe() -> Study:
    arms = (
        *_grid("cnn", SMALL, (0.01, 0.03, 0.1)),
        *(_trial(f"vit-{r}", VIT, {"norm": "layer", "lr": r}) for r in (0.003, 0.01)),
        *(_trial(f"resnet-{r}", FULL, _PLAIN, {"lr": r}) for r in (0.03, 0.1)),
    )
    return Study("Which rate and weight decay suit the plain networks?", arms)


def _strengths() -> Study:
    arms = tuple(
        _trial(f"{kind}-{factor}", SMALL, _BOTH, NOISES[kind], {"noise_factor": factor})
        for kind, factor in product(NOISES, FACTORS)
    )
    return Study("How strong should each kind of noise be?", arms)


_PARTS = {
    name: _arm(name, SMALL, *changes, seeds=6, inspected=True)
    for name, *changes in (
        ("batchnorm", _PLAIN),
        ("transform-alone", _TRANSFORM),
        ("noise-alone", _NOISE),
        ("both", _BOTH),
        ("squashing-alone", _TRANSFORM, {"transform": "log"}),
        ("squashing-and-noise", _BOTH, {"transform": "log"}),
    )
}


def _parts() -> Study:
    comparisons = (
        *((name, "batchnorm") for name in _PARTS if name != "batchnorm"),
        ("both", "transform-alone"),
        ("both", "noise-alone"),
        ("transform-alone", "squashing-alone"),
        ("both", "squashing-and-noise"),
    )
    return Study("What does the work?", tuple(_PARTS.values()), comparisons)


def _noise() -> Study:
    # The scaled noise's chosen factor is the layer's default, so its arm is "both".
    rivals = [
        _arm(f"noise-{kind}", SMALL, _BOTH, NOISES[kind], {"noise_factor": factor}, seeds=6)
        for kind, factor in CHOSEN_FACTORS.items()
        if kind != "scaled"
    ]
    noisy = (_PARTS["both"], *rivals)
    comparisons = (
        *(("both", arm.name) for arm in rivals),
        *((arm.name, "transform-alone") for arm in noisy),
    )
    return Study("Which noise?", (_PARTS["transform-alone"], *noisy), comparisons)


def _steps() -> Study:
    arms = (
        _PARTS["batchnorm"],
        _arm("alpha-0.5", SMALL, _TRANSFORM, {"alpha": 0.5}, seeds=6),
        _PARTS["transform-alone"],
        _arm("alpha-1.5", SMALL, _TRANSFORM, {"alpha": 1.5}, seeds=6),
        _arm("one-step", NARROW, _TRANSFORM, seeds=6),
        _arm("two-steps", NARROW, _TRANSFORM, {"newton_steps": 2}, seeds=6),
    )
    comparisons = (
        ("alpha-0.5", "batchnorm"),
        ("transform-alone", "batchnorm"),
        ("alpha-1.5", "transform-alone"),
        ("two-steps", "one-step"),
    )
    return Study("How much of a step?", arms, comparisons)


def _plain_against_ours(question: str, settings: Mapping[str, tuple[Options, str, int]]) -> Study:
    """Plan torch's layer against ours in each setting: (recipe, kind of norm, seeds)."""
    arms = tuple(
        _arm(f"{name}-{side}", options, {"norm": norm}, seeds=seeds)
        for name, (options, kind, seeds) in settings.items()
        for side, norm in (("plain", kind), ("ours", f"{kind}-normal"))
    )
    return Study(question, arms, tuple((f"{name}-ours", f"{name}-plain") for name in settings))


_CARRY_OVER = {
    "group": (SMALL, "group", 5),
    "instance": (SMALL, "instance", 5),
    "decorrelated": (NARROW, "decorrelated", 3),
    "narrow": (NARROW, "batch", 5),
    "deep": ({**SMALL, "model": "cnn8"}, "batch", 3),
    "small-batch": ({**SMALL, "batch_size": 16}, "batch", 3),
}


def _full_data() -> Study:
    arms = tuple(
        _arm(f"full-{name}", FULL, changes, inspected=True)
        for name, changes in (("batchnorm", _PLAIN), ("noise-alone", _NOISE), ("both", _BOTH))
    )
    comparisons = (
        ("full-noise-alone", "full-batchnorm"),
        ("full-both", "full-batchnorm"),
        ("full-both", "full-noise-alone"),
    )
    return Study("What happens on all of the training images?", arms, comparisons)


def deep_studies(lr: float, weight_decay: float) -> dict[str, Study]:
    """Plan the deep network's studies for the rate and decay that ``deep-recipe`` chose.

    ``deep-steadiness`` is the check of that choice, and comes first. Both kinds of noise keep the
    factor that ``strengths`` chose, which is the paper's.
    """
    recipe = {**_DEEP, "lr": lr, "weight_decay": weight_decay}
    again = {**recipe, **_PLAIN, "validation": True}
    steadiness = Arm(f"tune-steady-{lr}-{weight_decay}", again, range(101, 104))
    question, arms, pairs = four_arms(
        "What does the work in a deep network that fits?",
        _arm("resnet18", recipe, seeds=10, inspected=True),
    )
    rivals = tuple(
        _arm(f"resnet18-{name}", recipe, *changes, seeds=5, inspected=True)
        for name, *changes in (
            # Not compiled: the compiler's normal draws make this arm twice as slow.
            ("dropout-alone", _NOISE, NOISES["dropout"]),
            ("extended-alone", _TRANSFORM, {"transform": "extended", "backend": "compiled"}),
        )
    )
    pairs += tuple((rival.name, "resnet18-plain") for rival in rivals)
    return {
        "deep-steadiness": Study("Is the deep network's recipe steady?", (steadiness,)),
        "deep": Study(question, arms + rivals, pairs),
        "augmented": four_arms(
            "And with crops and flips, if nothing else changes?",
            _arm("augmented", recipe, {"augment": True}, seeds=4, inspected=True),
        ),
    }


_PAPER = Arm(
    "paper-bf16",
    {**PRESETS["paper-exact"], "mixed_precision": True, "held_out_size": 512},
    range(1, 7),
    inspected=True,
    r2_steps=tuple(50_000 // 128 * epoch for epoch in (0, 1, 3, 10, 60, 120, 200)),
)

#: Studies that need a GPU. ``normalnorm study all`` leaves them out.
GPU_STUDIES: dict[str, Study] = {
    "paper": four_arms(
        "What does the work in the paper's own ResNet-18?", _PAPER, backend="compiled"
    )
}

#: The studies whose records ship with the package, by the name that ``normalnorm study`` takes.
STUDIES: dict[str, Study] = {
    "recipe": _recipe(),
    "strengths": _strengths(),
    "parts": _parts(),
    "noise": _noise(),
    "steps": _steps(),
    "carry-over": _plain_against_ours("Does it carry over?", _CARRY_OVER),
    "vit": _plain_against_ours("Does it help a transformer?", {"vit": (VIT, "layer", 3)}),
    "full-data": _full_data(),
    "batch-16-recipe": Study(
        "Which rate and weight decay suit batches of 16?",
        _grid("batch-16", _BATCH_16, (0.003, 0.01, 0.03)),
    ),
    "batch-16": _plain_against_ours(
        "Does it help in batches of 16, with a recipe of their own?",
        {"batch-16": ({**_BATCH_16, "lr": 0.01, "weight_decay": 0.02}, "batch", 5)},
    ),
    "deep-recipe": Study(
        "Which rate and weight decay suit the deep network?",
        _grid("resnet18", _DEEP, (0.01, 0.03, 0.1)),
    ),
    **deep_studies(lr=0.1, weight_decay=0.005),
    **LONG_STUDIES,
}

"""The plan of the studies that ask when the transform helps. The method is that of :mod:`.plan`.

Every rule below was committed before the runs that it governs. A network *fits* if it gets 99% of
its training images right in evaluation.

**A rough start.** A narrow ResNet-34 with the authors' initial weights, rate and decay loses its
Gaussian shape in its first epoch, so the transform has something to mend there.

1. ``rough-start-length`` trains the plain network for 60 epochs on the validation split, with two
   seeds. If either does not fit, 90 epochs are tried, and then 120. Nothing else is tuned: the
   noise factor is the paper's, and the warm-up lasts three epochs.
2. ``rough-start`` has six arms and eight seeds at that length. Its main comparison is the transform
   alone against the plain network. Its comparisons are all made on ``score``, and are reported
   again on ``score_without_noise``.
3. A seed's *early drift* is its mean R² over layers after the first epoch. Whether that predicts
   final accuracy is judged by Pearson's correlation over the plain arm's seeds, with its interval.
4. ``early-drift`` trains plain networks for one epoch at a constant rate, and changes the depth,
   the width or the rate from that network's. ``wider`` asks whether one twice as wide heals. Both
   only describe, and test nothing.

**Augmented, to the end.** The ResNet-18 of ``deep``, with crops and flips, for 120 epochs.

1. ``augmented-recipe`` tries the plain network at two rates and two decays, on the validation
   split. The most accurate recipe that fits is chosen, or the most accurate if none fits.
2. With that recipe ``augmented-strength`` tries the whole layer at noise factors of 0.1, 0.2 and
   0.4, on the validation split. The most accurate is chosen, and serves the noise alone too.
3. ``augmented-long`` has the four default arms and their four comparisons, with seeds 1 to 3.
"""

from itertools import product
from typing import Any

from normalnorm.experiments.studies.arms import ARMS
from normalnorm.experiments.studies.jobs import Arm, Study, four_arms

_NARROW: dict[str, Any] = {
    "data": "cifar10",
    "held_out_size": 512,
    "width": 8,
    "init": "kaiming",
    "channels_last": True,
    **ARMS["BatchNorm"],
}
_ROUGH: dict[str, Any] = _NARROW | {
    "model": "resnet34",
    "train_size": 2560,
    "batch_size": 32,
    "lr": 0.1,
    "weight_decay": 5e-4,
    "epochs": 60,
}
_AUGMENTED = _NARROW | {"model": "resnet18", "train_size": 5120, "augment": True, "epochs": 120}
#: With the rate and decay that ``augmented-recipe`` chose.
_AUGMENTED_TUNED = _AUGMENTED | {"lr": 0.1, "weight_decay": 0.0005}

#: The steps in an epoch, which are as many in the rough start as in the augmented studies.
STEPS_PER_EPOCH = _ROUGH["train_size"] // _ROUGH["batch_size"]
_FIRST_EPOCH = (0, 1, 2, 5, 10, 20, 40, STEPS_PER_EPOCH)
_WHOLE_RUN = (
    *_FIRST_EPOCH,
    *(STEPS_PER_EPOCH * epoch for epoch in (2, 3, 5, *range(10, _ROUGH["epochs"] + 1, 10))),
)


def _rough_start_length() -> Study:
    options = _ROUGH | {"validation": True}
    arm = Arm(f"tune-rough-{options['epochs']}", options, range(101, 103), r2_steps=_WHOLE_RUN)
    return Study("How long does the plain ResNet-34 take to fit?", (arm,))


def _rough_start() -> Study:
    changes = {
        "plain": ARMS["BatchNorm"],
        "transform-alone": ARMS["transform alone"],
        "noise-alone": ARMS["noise alone"],
        "both": ARMS["both"],
        "warm-plain": ARMS["BatchNorm"] | {"warmup": 3},
        "warm-transform-alone": ARMS["transform alone"] | {"warmup": 3},
    }
    pairs = (
        ("transform-alone", "plain"),
        ("noise-alone", "plain"),
        ("both", "plain"),
        ("both", "noise-alone"),
        ("warm-plain", "plain"),
        ("transform-alone", "warm-plain"),
        ("warm-transform-alone", "warm-plain"),
    )
    return Study(
        "Does the transform help where the network drifts, and does a warm-up do as much?",
        tuple(
            Arm(f"rough-{name}", _ROUGH | change, range(1, 9), r2_steps=_WHOLE_RUN)
            for name, change in changes.items()
        ),
        tuple((f"rough-{arm}", f"rough-{baseline}") for arm, baseline in pairs),
    )


def _early_drift() -> Study:
    settings = (
        *((depth, 8, 0.1) for depth in (10, 18, 34)),
        *((34, 8, rate) for rate in (0.01, 0.03, 0.3)),
        *((34, width, 0.1) for width in (16, 32, 64)),
        (18, 64, 0.1),  # The network of the paper's Table 2.
    )
    one_epoch = _ROUGH | {"epochs": 1, "schedule": "step"}  # The rate is first cut after an epoch.
    arms = tuple(
        Arm(
            f"drift-resnet{depth}-{width}-{rate}",
            one_epoch | {"model": f"resnet{depth}", "width": width, "lr": rate},
            range(1, 4),
            r2_steps=_FIRST_EPOCH,
            scored_on=512,
        )
        for depth, width, rate in settings
    )
    return Study("How does the early drift depend on depth, width and rate?", arms)


def _augmented_recipe() -> Study:
    arms = tuple(
        Arm(
            f"tune-augmented-{rate}-{decay}",
            _AUGMENTED | {"validation": True, "lr": rate, "weight_decay": decay},
            range(1),
        )
        for rate, decay in product((0.03, 0.1), (5e-4, 5e-3))
    )
    return Study("Which rate and weight decay suit long training with crops and flips?", arms)


def _augmented_strength() -> Study:
    options = _AUGMENTED_TUNED | ARMS["both"] | {"validation": True}
    arms = tuple(
        Arm(f"tune-augmented-noise-{factor}", options | {"noise_factor": factor}, range(1))
        for factor in (0.1, 0.2, 0.4)
    )
    return Study("How strong should the noise be beside crops and flips?", arms)


def _augmented_long() -> Study:
    steps = tuple(STEPS_PER_EPOCH * epoch for epoch in (0, 1, 3, 10, 30, 60, 120))
    return four_arms(
        "Does the layer help beside crops and flips, when both are tuned and training is long?",
        Arm("augmented-long", _AUGMENTED_TUNED, range(1, 4), r2_steps=steps),
        noise_factor=0.2,  # What ``augmented-strength`` chose.
    )


_WIDER = Arm("rough-wider-plain", _ROUGH | {"width": 16}, range(1, 4), r2_steps=_WHOLE_RUN)

#: This module's part of ``STUDIES``.
LONG_STUDIES = {
    "rough-start-length": _rough_start_length(),
    "rough-start": _rough_start(),
    "early-drift": _early_drift(),
    "wider": Study("Does a wider network heal too?", (_WIDER,)),
    "augmented-recipe": _augmented_recipe(),
    "augmented-strength": _augmented_strength(),
    "augmented-long": _augmented_long(),
}

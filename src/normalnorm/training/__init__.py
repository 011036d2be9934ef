"""Data, models and the loop that trains them.

Names load on first use, so that reading a record or checking the data does not import torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from normalnorm.training.build import build_model as build_model
    from normalnorm.training.cifar import fetch as fetch
    from normalnorm.training.data import Dataset as Dataset
    from normalnorm.training.data import Examples as Examples
    from normalnorm.training.data import load_dataset as load_dataset
    from normalnorm.training.loop import Trainer as Trainer
    from normalnorm.training.loop import evaluate as evaluate
    from normalnorm.training.loop import load_data as load_data
    from normalnorm.training.models import VisionTransformer as VisionTransformer
    from normalnorm.training.models import resnet as resnet
    from normalnorm.training.models import small_cnn as small_cnn
    from normalnorm.training.models import wide_resnet as wide_resnet
    from normalnorm.training.recipe import PRESETS as PRESETS
    from normalnorm.training.recipe import Recipe as Recipe
    from normalnorm.training.records import Curves as Curves
    from normalnorm.training.records import Record as Record
    from normalnorm.training.records import read_record as read_record
    from normalnorm.training.runs import run as run
    from normalnorm.training.sources import DataError as DataError
    from normalnorm.training.sources import MissingDataError as MissingDataError

_HOMES = {
    "Curves": "records",
    "DataError": "sources",
    "Dataset": "data",
    "Examples": "data",
    "MissingDataError": "sources",
    "PRESETS": "recipe",
    "Recipe": "recipe",
    "Record": "records",
    "Trainer": "loop",
    "VisionTransformer": "models",
    "build_model": "build",
    "evaluate": "loop",
    "fetch": "cifar",
    "load_data": "loop",
    "load_dataset": "data",
    "read_record": "records",
    "resnet": "models",
    "run": "runs",
    "small_cnn": "models",
    "wide_resnet": "models",
}

__all__ = list(_HOMES)


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__

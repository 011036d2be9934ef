"""Comparisons between layers: their arms, probes of trained networks, statistics over seeds."""

from normalnorm.experiments.arms import ARMS, Outcome, as_scores, final_accuracy, train_arms
from normalnorm.experiments.comparisons import Comparison, Run, Scores
from normalnorm.experiments.diagnosis import Diagnosis, diagnose
from normalnorm.experiments.gaussianity import LayerDiagnosis
from normalnorm.experiments.own_model import compare
from normalnorm.experiments.plan import STUDIES
from normalnorm.experiments.probes import LayerProbe, probe_layers, summarize
from normalnorm.experiments.results import Results
from normalnorm.experiments.statistics import Estimate, holm, mean_interval, paired_difference
from normalnorm.experiments.studies import Arm, Study

__all__ = [
    "ARMS",
    "STUDIES",
    "Arm",
    "Comparison",
    "Diagnosis",
    "Estimate",
    "LayerDiagnosis",
    "LayerProbe",
    "Outcome",
    "Results",
    "Run",
    "Scores",
    "Study",
    "as_scores",
    "compare",
    "diagnose",
    "final_accuracy",
    "holm",
    "mean_interval",
    "paired_difference",
    "probe_layers",
    "summarize",
    "train_arms",
]

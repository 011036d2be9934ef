import numpy as np
from scipy import stats

from normalnorm.experiments.networks import NETWORKS, recorded_diagnosis
from normalnorm.viz import number
from normalnorm.viz.explorers.networks import look_inside
from normalnorm.viz.explorers.two_exponents import choose_two


def test_the_slider_reaches_every_layer_of_every_network():
    depths = look_inside.controls["depth"].options.values()
    for network in NETWORKS:
        shown = {look_inside(network=network, depth=depth).plots[0].title for depth in depths}
        assert len(shown) == len(recorded_diagnosis(network).layers)


def test_the_last_frame_is_the_last_layer():
    shown = look_inside(network="GPT-2", depth=100).numbers
    assert shown["R², as it is"] == number(recorded_diagnosis("GPT-2").layers["ln_f"].r2)


def test_the_point_at_the_origin_is_the_squashing():
    h = stats.zscore(stats.laplace.ppf((np.arange(4096) + 0.5) / 4096))
    r2 = stats.probplot(np.sign(h) * np.log1p(np.abs(h)))[1][2] ** 2
    shown = choose_two(batch="Laplace", right=0, left=0).numbers
    assert (shown["R²"], shown["best right"]) == (number(r2), "0.09")
    assert choose_two(batch=h, right=0, left=0).numbers == shown


def test_two_values_have_no_best_point():
    assert choose_two(batch="two values").numbers["best left"] == "none"

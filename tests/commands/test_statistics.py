"""The intervals cover the truth as often as they claim."""

import numpy as np
from gadserve.commands.statistics import Share, cuts, independent_gain, paired_gain


def coverage(interval_of_a_sample, truth):
    rng = np.random.default_rng(0)
    intervals = (interval_of_a_sample(rng) for _ in range(1_000))
    return sum(low <= truth <= high for *_, low, high in intervals) / 1_000


def test_a_paired_interval_covers_the_true_gain():
    def interval(rng):
        draws = rng.random(40)
        return paired_gain(list(draws < 0.4), list((draws > 0.15) & (draws < 0.45)))

    assert 0.93 <= coverage(interval, 0.1) <= 0.99


def test_an_independent_interval_covers_the_true_gain():
    def interval(rng):
        return independent_gain(Share(rng.binomial(32, 0.7), 32), Share(rng.binomial(32, 0.2), 32))

    assert 0.93 <= coverage(interval, 0.5) <= 0.98


def test_a_share_s_interval_covers_it():
    assert 0.93 <= coverage(lambda rng: Share(rng.binomial(50, 0.9), 50).interval(), 0.9) <= 0.99


def test_agreement_on_a_few_cases_proves_nothing():
    gain = paired_gain([True] * 20, [True] * 20)
    assert gain.low < gain.value == gain.sign == 0 < gain.high


def test_no_cut_parts_equal_scores():
    found = list(cuts([(0.9, True), (0.5, True), (0.5, False), (0.1, False)]))
    assert found == [(0.9, (1, 4), (1, 1)), (0.5, (3, 4), (2, 3)), (0.1, (4, 4), (2, 4))]

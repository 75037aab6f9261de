import numpy as np
import pytest
from sklearn.metrics import average_precision_score

from wafertool.metrics.detection import average_precision, match_defects, score_histograms


def test_hits_misses_false_alarms_and_duplicates_are_told_apart():
    boxes = np.array([[0, 0, 10, 10], [50, 50, 60, 60]], float)
    figures = match_defects(np.array([[5, 5], [11, 5], [30, 30]], float), boxes).figures()
    assert (figures["found"], figures["duplicates"], figures["false_alarms"], figures["recall"]) == (1, 1, 1, 0.5)


def test_an_empty_list_has_no_precision():
    figures = match_defects(np.empty((0, 2)), np.array([[0.0, 0, 1, 1]])).figures()
    assert (figures["recall"], figures["precision"]) == (0, None)


def test_average_precision_agrees_with_scikit_learn():
    rng = np.random.default_rng(0)
    truth = rng.random(50_000) < 0.02
    score = rng.normal(size=truth.size) + 2.5 * truth
    expected = average_precision_score(truth, score)
    assert average_precision(score_histograms(score, truth)) == pytest.approx(expected, abs=0.003)

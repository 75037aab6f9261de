import numpy as np
import pytest

from wafertool.golden.degraded_patches import find_clipped_patches, find_degraded_patches

POSITION = np.array([(0, row, column) for row in range(12) for column in range(20)])
IS_RIGHT = POSITION[:, 2] >= 12
SOUND = (1.0, 1.0, 1.0, 0.0)


@pytest.mark.parametrize(
    ("right", "expected"),
    [((0.3, 0.1, 1, 0), True), ((1, 1, 1, -0.6), True), ((0.2, 1, 1, 0), False)],
    ids=["defocused", "discoloured", "not yet learned"],
)
def test_a_neighbourhood_is_degraded_if_it_has_lost_contrast_or_colour(right, expected):
    is_degraded = find_degraded_patches(np.where(IS_RIGHT[:, None], right, SOUND), POSITION)
    np.testing.assert_array_equal(is_degraded, IS_RIGHT & expected)


def test_one_patch_alone_is_not_degraded():
    statistics = np.tile(SOUND, (len(POSITION), 1))
    statistics[50] = (0, 0, 1, -2)
    assert not find_degraded_patches(statistics, POSITION).any()


@pytest.mark.parametrize(("left", "right", "expected"), [(90, 255, True), (90, 0, True), (255, 255, False)])
def test_a_clipped_background_is_masked_unless_it_is_clipped_everywhere(left, right, expected):
    photo = np.where(IS_RIGHT, right, left)[:, None, None, None] * np.ones((1, 64, 64))
    is_clipped = find_clipped_patches(photo, np.zeros((2, len(photo), 64, 64)), POSITION, 255)
    np.testing.assert_array_equal(is_clipped, IS_RIGHT & expected)

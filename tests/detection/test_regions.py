import cv2
import numpy as np
import pytest

from wafertool.detection.regions import find_regions
from wafertool.io.raster import ArrayRaster


def regions_of(draw):
    draw(score := np.zeros((700, 1100), np.float32))
    return find_regions(ArrayRaster(score), 10)


def test_a_defect_across_four_blocks_is_one_region():
    regions = regions_of(lambda score: cv2.rectangle(score, (500, 490), (529, 519), 20, -1))
    assert (regions.box.tolist(), regions.area.tolist()) == ([[500, 490, 530, 520]], [900])
    assert regions.centre[0] == pytest.approx((515, 505))


def test_a_broken_scratch_is_one_region_and_two_blots_are_two():
    assert len(regions_of(lambda score: [cv2.line(score, (x, 50), (x + 45, 50), 40, 2) for x in (100, 165, 230)])) == 1
    assert len(regions_of(lambda score: [cv2.circle(score, (x, 50), 12, 40, -1) for x in (100, 142)])) == 2


def test_what_never_reaches_the_threshold_is_no_region():
    assert len(regions_of(lambda score: cv2.circle(score, (50, 50), 12, 9.9, -1))) == 0


@pytest.mark.parametrize(("pad_count", "expected_count"), [(3, 3), (8, 1)])
def test_a_dense_chain_of_many_pieces_is_one_region(pad_count, expected_count):
    score = np.zeros((64, 300), np.float32)
    for index in range(pad_count):
        score[20:36, 28 * index : 28 * index + 16] = 40
    assert len(find_regions(ArrayRaster(score), 10)) == expected_count

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from wafertool.geometry.windows import Window

corner, side = st.integers(-40, 40), st.integers(1, 60)
windows = st.builds(Window.of, st.tuples(side, side), corner, corner)


def times_covered(window, parts):
    count = np.zeros(window.shape, int)
    for part in parts:
        count[part.within(window)] += 1
    return count


@given(windows, st.integers(1, 30), st.integers(1, 30))
def test_blocks_cover_each_pixel_once(window, height, width):
    assert (times_covered(window, window.blocks(height, width)) == 1).all()


@given(windows, st.sets(corner), st.sets(corner))
def test_cuts_cover_each_pixel_once(window, rows, columns):
    assert (times_covered(window, window.cut(sorted(rows), sorted(columns))) == 1).all()


@given(windows, st.integers(1, 16))
def test_cells_are_the_fewest_that_hold_the_window(window, size):
    outer = window.cells(size).scaled(size)
    assert outer & window == window
    assert max(np.abs(np.subtract(outer.box, window.box))) < size

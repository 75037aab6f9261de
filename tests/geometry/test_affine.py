import pytest
from hypothesis import given
from hypothesis import strategies as st

from wafertool.geometry import affine


@given(st.floats(-179, 179), st.booleans(), st.floats(0.01, 100))
def test_turn_and_mirror_are_read_back(degrees, mirrored, scale):
    matrix = affine.scaling(scale, -scale) @ affine.rotation(degrees) @ affine.scaling(-1 if mirrored else 1, 1)
    assert affine.is_mirrored(matrix) == mirrored
    assert affine.rotation_degrees(matrix) == pytest.approx(degrees, abs=1e-6)

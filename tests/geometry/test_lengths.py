import pytest

from wafertool.geometry.lengths import parse_length


@pytest.mark.parametrize(
    ("text", "um"), [("3.7", 3.7), ("3.7um", 3.7), ("3.7 µm", 3.7), ("0.8NM", 8e-4), ("2mm", 2e3), ("-1e3nm", -1)]
)
def test_lengths_come_out_in_micrometres(text, um):
    assert parse_length(text) == pytest.approx(um)


@pytest.mark.parametrize("text", ["", "um", "3,7um", "3.7px", "nan", "1e999"])
def test_other_text_is_refused(text):
    with pytest.raises(ValueError, match="not a length"):
        parse_length(text)

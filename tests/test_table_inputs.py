import json
from types import SimpleNamespace

import numpy as np
import pytest
import tifffile

from tests.support import ROOT, call
from wafertool.dicing.labels import read_labels
from wafertool.errors import WafertoolError
from wafertool.layout.design import open_design
from wafertool.vtl.features import Features


def test_a_stack_of_masks_is_a_design(tmp_path):
    tifffile.imwrite(path := tmp_path / "masks.tif", np.eye(40, dtype=np.uint8).reshape(2, 20, 40))
    assert open_design(path).layers == ["1", "2"]
    assert json.loads(call("info", path))["channels"] == 2


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252", "utf-8-sig"])
def test_a_piped_table_may_have_any_spreadsheet_encoding(tmp_path, encoding):
    (truth := tmp_path / "truth.csv").write_text("x_px,y_px,x0_px,y0_px,x1_px,y1_px\n5,5,0,0,9,9\n")
    table = "x_px,y_px,comment\n5,5,größer als 3 µm\n"
    assert call("evaluate", "-", truth, stdin=table.encode(encoding)) == call("evaluate", "-", truth, stdin=table)


@pytest.mark.parametrize("column", ["id", "Wafer ID", "sample_id", "lot", "Unnamed: 0", "#"])
def test_an_identifier_is_no_feature(tmp_path, column):
    (path := tmp_path / "features.csv").write_text(f"{column},image,grid\n1,a.png,0.5\n2,b.png,0.7\n")
    assert Features.read(path).names == ["grid"]


def test_generated_columns_stay_features():
    features = Features.read(ROOT / "tests/released/v1/vtl/features.csv")
    assert features.names == features.table.columns[2:]


def read_shared_labels(path, *wafer_names):
    path.write_text("wafer,x_px,y_px,side,class\n" + "".join(f"{name},5,5,top,good\n" for name in wafer_names))
    geometry = {"paths": [path], "found": [(SimpleNamespace(centre=lambda side: (5, 5)), 0)], "pitch_px": np.ones(2)}
    return read_labels([path], [SimpleNamespace(name=name, **geometry) for name in ("W1", "W2")])


def test_labels_match_a_wafer_in_any_letter_case(tmp_path):
    assert read_shared_labels(tmp_path / "labels.csv", "w1", "W2") == [{0: "good"}, {0: "good"}]


def test_a_label_for_an_unknown_wafer_is_refused(tmp_path):
    with pytest.raises(WafertoolError, match="line 4 has 'W3' for wafer"):
        read_shared_labels(tmp_path / "labels.csv", "W1", "W2", "W3")

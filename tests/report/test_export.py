from collections import Counter

import g85
import klarfio
import numpy as np
import pytest
from klarf_reader.klarf import Klarf
from klayout import db, rdb  # noqa: F401  (rdb returns boxes of db)

from tests.support import columns_of, json_of, rows_of
from wafertool.errors import WafertoolError
from wafertool.io.tables import save_table
from wafertool.report.export import export

NASTY = '<b>"L; 7"</b>\n&µ'


@pytest.fixture(params=[0, 1, None], ids=["no defects", "one defect", "all"])
def defects(request, own_result):
    rows = rows_of(own_result / "defects.csv")
    save_table(own_result / "defects.csv", rows[0], rows[: request.param])
    return rows[: request.param]


def test_two_klarf_readers_find_every_defect_in_its_place(own_result, defects):
    path = export(own_result, "klarf", lot=NASTY, slot=7)
    wafer = Klarf.load_from_file(path).wafers[0]
    centre = json_of(own_result / "summary.json")["die_grid"]["centre_um"]
    found = np.array([defect.point for defect in wafer.defects]).reshape(-1, 2)
    np.testing.assert_allclose(found + centre, columns_of(defects, "x_um", "y_um"), atol=1e-3)
    assert (wafer.slot, wafer.summary.number_of_defects) == (7, len(defects))
    if len(defects) > 1:
        assert min(defect.x_index for defect in wafer.defects) < 0
        assert len(klarfio.klarf(str(path)).data["FileRecord_1.2"]["DefectList"]["Data"]) == len(defects)


def test_klayout_loads_every_marker(own_result, defects):
    markers = rdb.ReportDatabase("")
    markers.load(str(export(own_result, "lyrdb", wafer=NASTY + "\0")))
    boxes = [next(item.each_value()).box() for item in markers.each_item()]
    assert [[round(box.left, 6), round(box.top, 6)] for box in boxes] == columns_of(defects, "x0_um", "y1_um").tolist()


def test_wafer_maps_put_each_verdict_in_its_place(result, tmp_path):
    with export(result, "g85", tmp_path / "map.xml", lot=NASTY).open(encoding="utf-8") as stream:
        device = g85.read(stream)[0].devices[0]
    lines = export(result, "sinf", tmp_path / "map.sinf").read_text().splitlines()
    header, sinf = dict(line.split(":") for line in lines), [line[8:].split() for line in lines if "RowData" in line]
    dies = rows_of(result / "dies.csv")
    for die in dies:
        x, y = map(int, die["die"][1:].split("Y"))
        row, column = int(header["REFPY"]) - y, int(header["REFPX"]) + x
        expected = {"pass": ("1", "01"), "fail": ("X", "0B"), "not-inspected": ("U", "@@")}[die["verdict"]]
        assert (device.map[row][column], sinf[row][column]) == expected
    assert sum(code != "__" for code in Counter(np.ravel(sinf)).elements()) == len(dies)


def test_an_export_never_replaces_what_it_is_made_from(own_result):
    with pytest.raises(WafertoolError, match="overwrite the input"):
        export(own_result, "klarf", own_result / "defects.csv")

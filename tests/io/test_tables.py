import io
import zipfile

import pytest

from wafertool.errors import WafertoolError
from wafertool.io.tables import Table, write_table


@pytest.mark.parametrize(
    "text",
    [
        "x,y\n1.5,-2\n",
        "\ufeffX,Y\r\n1.5,-2\r\n,\r\n\r\n",
        "Wafer 7\n\nx;y\n1,5;-2\n",
        '"y"\t"note"\t"x"\n-2\t"a, b"\t1.5\n',
        'x, y\n"1,5", −2\n',
    ],
)
def test_a_table_reads_alike_however_it_was_saved(tmp_path, text):
    (tmp_path / "t.csv").write_bytes(text.encode())
    assert Table.read(tmp_path / "t.csv", ("x", "y")).numbers("x", "y").tolist() == [[1.5, -2]]


@pytest.mark.parametrize(
    ("text", "cause"),
    [("a,b\n1,2\n", "no line names"), ('x,y\n"1,234",2\n', "line 2"), ("x,y\n1,5,2\n", "more values")],
)
def test_a_doubtful_table_names_the_cause(text, cause):
    with pytest.raises(WafertoolError, match=cause):
        Table(text, ("x", "y"), "t.csv").numbers("x", "y")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252", "utf-16", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("ascii_row_count", [0, 30_000])
def test_read_decodes_spreadsheet_encodings(tmp_path, encoding, ascii_row_count):
    text = "x;class\r\n" + "1,5;particle\r\n" * ascii_row_count + "2;Rückstand – 10 µm\r\n"
    (tmp_path / "t.csv").write_bytes(text.encode(encoding))
    assert Table.read(tmp_path / "t.csv", ("x",)).texts("class")[-1] == "Rückstand – 10 µm"


def test_read_rejects_a_workbook(tmp_path):
    with zipfile.ZipFile(tmp_path / "t.xlsx", "w") as archive:
        archive.writestr("xl/workbook.xml", "x,y")
    with pytest.raises(WafertoolError, match="Save it as CSV"):
        Table.read(tmp_path / "t.xlsx", ("x", "y"))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("x,y\n1.200,3\n", [[1.2, 3]]),
        ("x;y\n1,200;3\n", [[1.2, 3]]),
        ("x;y\n1.200;0.5\n", [[1.2, 0.5]]),
        ("x\ty\n1,200\t0,5\n", [[1.2, 0.5]]),
        ("x;y\n1.200;2.400,25\n", [[1200, 2400.25]]),
        ('x,y\n"1,200","2,400.25"\n', [[1200, 2400.25]]),
        ("x;y\n1\xa0200;-2'400.25\n", [[1200, -2400.25]]),
        ("x,y\n１２．５,3\n", [[12.5, 3]]),
        ('"note, long",x,y\n7,1,2\n', [[1, 2]]),
        ('a,"wrapped\nheader",x,y\n7,8,1,2\n', [[1, 2]]),
        ("note,x,y\na\u2028b\x0cc,1,2\n", [[1, 2]]),
        ("x,y\n1,2\n\ufeffx,y\n3,4\n", [[1, 2], [3, 4]]),
        ("class,x,y\nscratch,1,2\nTotal,1,2\nAverage:,1,2\n", [[1, 2]]),
        ("class,x,y\naverage,1,2\naverage,3,4\n", [[1, 2], [3, 4]]),
        ('x,y\r1,"2"', [[1, 2]]),
    ],
)
def test_numbers_returns_the_intended_values(text, expected):
    assert Table(text, ("x", "y"), "t.csv").numbers("x", "y").tolist() == expected


def test_header_accepts_a_unit_in_brackets():
    assert Table("X (µm);Y [px]\n1;2\n", ("x_um", "y_px"), "t.csv").numbers("x_um", "y_px").tolist() == [[1, 2]]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("x;y\n1.200;3\n", "line 2 .* thousands separator"),
        ("x;y\n1.200;0,5\n", "line 2 .* thousands separator"),
        ("x\ty\n1.200\t0,5\n", "line 2 .* thousands separator"),
        ("x;y\n1,200;0.5\n", "line 2 .* thousands separator"),
        ("x,y\n1e999,2\n", "plain number"),
        ("x,y\n10²,2\n", "plain number"),
        ("x,y,x\n1,2,3\n", "2 columns named x"),
        ('x,y,note\n1,2,"a\n3,4,b\n', "line 2 opens a quote"),
        ("x,z\n1,2\n", "lacks y"),
    ],
)
def test_ambiguous_or_malformed_table_is_rejected(text, cause):
    with pytest.raises(WafertoolError, match=cause):
        Table(text, ("x", "y"), "t.csv").numbers("x", "y")


def test_text_is_no_formula_and_numbers_stay_numbers():
    write_table(stream := io.StringIO(), ("name", "x"), [{"name": "=cmd()", "x": -1.5}])
    assert stream.getvalue() == "name,x\n'=cmd(),-1.5\n"

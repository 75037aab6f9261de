import cv2
import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy import ndimage

from tests.support import call, columns_of, rows_in, rows_of, run, sample_data
from wafertool.compute import runtime
from wafertool.io.maps import FAIL, PASS, read_maps
from wafertool.synth.maps import PATTERNS, synth_maps, wafer_map
from wafertool.vtl.borders import borders
from wafertool.vtl.coordinates import NAMES, coordinates, perona_malik, trackers
from wafertool.vtl.description import SETS, describe_images
from wafertool.vtl.spatial import spatial


def plainly(picture):
    """The definitions, word for word."""
    light, (height, width) = (picture - picture.min()) / (np.ptp(picture) + 1e-9), picture.shape
    y, x = np.indices(picture.shape)
    centre_y, centre_x = ndimage.center_of_mass(light)
    radius, shares = np.hypot(x - centre_x, y - centre_y), np.histogram(light, 64, (0, 1))[0] / light.size
    slope = cv2.Sobel(light, -1, 1, 0) + 1j * cv2.Sobel(light, -1, 0, 1)
    edges, power = cv2.Canny((255 * light).astype(np.uint8), 30, 90), np.abs(np.fft.fft2(light)) ** 2
    frequency = np.hypot(np.fft.fftfreq(height, 1 / height)[:, None], np.fft.fftfreq(width, 1 / width))
    frequency /= np.hypot(height // 2, width // 2)
    distances = []
    for outline in cv2.findContours(edges, cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)[0]:
        if len(points := outline[:, 0].astype(float)) >= 8:
            window = max(3, len(points) // 10)
            apart = np.linalg.norm(points - ndimage.uniform_filter1d(points, window, axis=0), axis=1)
            distances += apart[window // 2 : -(window // 2)].tolist()
    return [
        *((centre_x - width / 2) / width, (centre_y - height / 2) / height),
        np.average(radius**2, weights=light) / (max(picture.shape) / 2) ** 2,
        *(light.mean(), -sum(share * np.log2(share) for share in shares if share) / 6),
        *(np.corrcoef(radius.ravel(), light.ravel())[0, 1], (x.flat[light.argmax()] - centre_x) / width),
        np.angle(np.sum(np.abs(slope) * np.exp(2j * np.angle(slope)))) / (2 * np.pi),
        np.average(frequency, weights=power),
        np.median((np.abs(slope) / np.maximum(light, 1e-6))[edges > 0]).clip(0, 10),
        *(np.std(distances) / np.hypot(height, width), np.mean(edges > 0)),
        *np.histogram(frequency, [0, 1 / 3, 2 / 3, 2], weights=power)[0] / power.sum(),
    ]


@given(seed=st.integers(0, 999), height=st.integers(30, 90), width=st.integers(30, 90))
def test_the_coordinates_follow_their_definitions(seed, height, width):
    picture = ndimage.gaussian_filter(np.random.default_rng(seed).random((height, width)), 1.5)
    np.testing.assert_allclose(coordinates(picture), plainly(picture), rtol=1e-4, atol=1e-5)


@given(seed=st.integers(0, 999), share=st.floats(0, 1))
def test_borders_are_those_of_opencv(seed, share):
    mask = np.uint8(np.random.default_rng(seed).random((19, 23)) < share)
    points, lengths = borders(mask)
    ours = [each.tolist() for each in np.split(points, np.cumsum(lengths))[:-1]]
    theirs = [each[:, 0].tolist() for each in cv2.findContours(mask, cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)[0]]
    assert sorted(ours) == sorted(theirs)


@pytest.mark.parametrize("pattern", PATTERNS)
def test_spatial_features_ignore_turning_and_mirroring(pattern):
    dies = wafer_map(pattern, (37, 45), np.random.default_rng(1))
    upright = spatial(dies)
    for other in (dies.T, dies[::-1], np.pad(np.rot90(dies), (2, 5))):
        assert spatial(other) == pytest.approx(upright, abs=0.01)


def test_trackers_follow_a_shift_and_smoothing_spares_an_edge():
    dots = np.zeros((64, 64))
    dots[8::16, 6::16] = 200
    assert trackers(np.roll(dots, 4, axis=1)) - trackers(dots) == pytest.approx([0.25, 0, 0])
    step = np.repeat([50.0, 200.0], 20) + np.random.default_rng(0).normal(0, 6, (40, 40))
    smooth = perona_malik(step)
    assert (smooth[:, :18].std() < 2, np.mean(smooth[:, 20] - smooth[:, 19]) > 145) == (True, True)


def test_every_set_has_its_published_length_and_is_finite_even_on_a_full_wafer(tmp_path):
    Image.fromarray(np.uint8(wafer_map("none", (30, 30), np.random.default_rng(0)) > 0) * 255).save(tmp_path / "a.png")
    rows = {name: rows_in(call("vtl", tmp_path, "--features", name))[0] for name in SETS}
    lengths = {name: len(row) - 2 for name, row in rows.items() if name != "spatial"}
    assert lengths == {"vtl": 15, "trackers": 3, "haralick": 48, "hog": 1764, "lbp": 26, "hu": 7, "zernike": 45}
    assert all(np.isfinite(columns_of([row], *list(row)[2:])).all() for row in rows.values())
    assert rows["spatial"]["fail_rate"] == "1.0"


def test_a_map_gives_one_row_however_it_is_stored(tmp_path):
    dies = wafer_map("Loc", (21, 26), np.random.default_rng(0))
    dies = dies[dies.any(axis=1)][:, dies.any(axis=0)]
    Image.fromarray(np.uint8([0, 127, 255])[dies]).convert("RGB").save(tmp_path / "a.png")
    tifffile.imwrite(tmp_path / "b.tif", np.uint16([0, 128 * 257, 65535])[dies])
    np.savez(tmp_path / "c.npz", maps=dies[None].astype(int), labels=["Loc"])
    lines = [f"{x * 500.25};{-y * 800};{'PASS' if dies[y, x] == PASS else 'Fail'}" for y, x in np.argwhere(dies)]
    (tmp_path / "dies.csv").write_text("\n".join(["x_um;y_um;Verdict", *lines]))
    rows = rows_in(call("vtl", "-", stdin="\n".join(map(str, sorted(tmp_path.iterdir())))))
    assert (len(np.unique(columns_of(rows, *NAMES), axis=0)), rows[2]["label"], len(rows)) == (1, "Loc", 4)


def test_our_exports_are_read_as_the_same_map(own_result):
    verdicts = [row["verdict"] for row in rows_of(own_result / "dies.csv")]
    for path in own_result / "dies.csv", own_result / call("export", own_result, "--format", "g85").strip():
        (dies,) = read_maps(path, path.read_bytes()[:16]).values()
        assert ((dies == PASS).sum(), (dies == FAIL).sum()) == (verdicts.count("pass"), verdicts.count("fail"))


@pytest.mark.parametrize(
    ("name", "dies", "failed"), [("CPS3TwithoutReview.001", 4988, 15), ("SEMI_G85_1101_ALL.xml", 2808, 43)]
)
def test_other_tools_files_are_read(name, dies, failed):
    path = sample_data("exchange") / name
    (read,) = read_maps(path, path.read_bytes()[:16]).values()
    assert (np.count_nonzero(read), (read == FAIL).sum()) == (dies, failed)


def test_one_bad_file_is_named_and_the_rest_are_done_in_order(tmp_path):
    maps = synth_maps(tmp_path / "maps", count=9)
    (maps / "Donut/0004.png").write_bytes(b"\x89PNG and then nothing")
    done = run("vtl", maps, "--threads", 2)
    assert (done.returncode, len(done.stderr.splitlines()), "Donut/0004.png" in done.stderr) == (1, 1, True)
    with runtime.using(threads=1):
        alone = [row for row in describe_images([maps]) if isinstance(row, dict)]
    assert rows_in(done.stdout) == [{name: str(value) for name, value in row.items()} for row in alone]
    assert (len(alone), alone[0]["label"]) == (80, "Center")


def test_tiles_cover_the_image(tiny, tmp_path):
    rows = rows_in(call("vtl", tiny / "photo.tif", "--tile", 200, "--plot", tmp_path / "a.png"))
    assert columns_of(rows, "x_px", "y_px").tolist() == [[x, y] for y in (100, 290) for x in (100, 300, 420)]

import json
from itertools import permutations

import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist

from tests.support import call, pixels_of, rows_in, rows_of, save_photo
from wafertool.errors import WafertoolError
from wafertool.geometry.windows import Window
from wafertool.golden import loop
from wafertool.golden.evaluation import evaluate
from wafertool.golden.model import Model
from wafertool.golden.published.base import signs
from wafertool.golden.published.palette import shortest_tour
from wafertool.golden.published.pix2pixhd import Discriminators, Generator
from wafertool.golden.published.tiles import TRAINING, VALIDATION, open_tiles
from wafertool.golden.published.unet import SCHEDULES, UNet, UNetTrainer
from wafertool.golden.simulation import predict
from wafertool.golden.steps import train_sim
from wafertool.golden.training import TrainOptions, train
from wafertool.io.images import read_record
from wafertool.io.raster import ArrayRaster
from wafertool.metrics import perceptual


@pytest.fixture(scope="module")
def aligned(tiny):
    return tiny.parent / "aligned.zarr"


@pytest.fixture(scope="module")
def by_tree(aligned, tmp_path_factory):
    """The golden image that a tree draws, beside the tree."""
    folder = tmp_path_factory.mktemp("tree")
    tiles = call("tile", aligned, "-o", folder / "tiles.zarr", "--size", 32)
    call("train-sim", "-", "--arch", "tree", "-o", folder / "tree.safetensors", "--log", folder / "log", stdin=tiles)
    call("simulate", aligned, "--model", folder / "tree.safetensors", "-o", folder / "golden.zarr")
    return folder / "golden.zarr"


def test_each_pixel_gets_its_nearest_colour(tiny, tmp_path):
    call("quantize", tiny / "photo.tif", "-o", output := tmp_path / "a.tif", "--colors", 20)
    palette, photo = np.array(read_record(output)["palette"]), pixels_of(tiny / "photo.tif").reshape(3, -1).T
    assert palette.shape == (20, 3)
    assert np.mean(pixels_of(output).ravel() == cdist(photo, palette).argmin(axis=1)) > 0.9999
    assert evaluate(output, tiny / "photo.tif")["psnr"] > 30


@pytest.mark.parametrize("seed", range(5))
def test_the_tour_is_nearly_the_shortest(seed):
    points = np.random.default_rng(seed).random((7, 3))

    def length(order):
        return np.linalg.norm(points[list(order)] - points[np.roll(order, 1)], axis=1).sum()

    assert sorted(tour := shortest_tour(points)) == list(range(7))
    assert length(tour) < 1.05 * min(length((0, *rest)) for rest in permutations(range(1, 7)))


def test_neighbours_stay_on_one_side_of_the_split_and_flat_patches_can_be_dropped(aligned, by_tree, tmp_path):
    use = open_tiles(by_tree.with_name("tiles.zarr")).use
    assert 0.15 < np.mean(use[use > 0] == VALIDATION) < 0.45
    assert not any({TRAINING, VALIDATION} <= set(use[group.index].ravel()) for group in Window.of(use.shape).blocks(8))
    call("tile", aligned, "-o", tmp_path / "a.zarr", "--size", 32, "--min-variance", 250)
    assert 0 < np.count_nonzero(pixels_of(tmp_path / "a.zarr")) < np.count_nonzero(use)


def test_a_tree_is_graded_by_every_metric(by_tree, tiny):
    figures = json.loads(call("evaluate", by_tree, tiny / "photo.tif", "--patch", 64))
    assert (figures["psnr"] > 22, figures["focal"] < figures["ce"] < np.log(64), figures["k-off"] > 5 / 64) == (
        True,
    ) * 3
    patches = figures["patches"]
    assert list(patches["sd"]) == ["l1", "l2", "psnr", "ssim", "haarpsi", "k-off", "dice", "ce", "focal"]
    assert (patches["spearman"]["l2"]["psnr"], patches["pearson"]["ce"]["focal"] > 0.9) == (-1, True)
    assert len(rows_of(by_tree.with_name("log") / "losses.csv")) == 100


@pytest.mark.parametrize("options", ["l2", "ce", "focal", "l1 --window 16", "ssim", "k-off --window 16"])
def test_published_scores_are_higher_on_defects(by_tree, tiny, tmp_path, options):
    call("scoremap", by_tree, "-o", tmp_path / "a.zarr", "--metric", *options.split())
    score, mask = pixels_of(tmp_path / "a.zarr"), pixels_of(tiny / "mask.tif") > 0
    assert np.nanmean(score[mask]) > np.nanmean(score[~mask])


def test_squared_error_has_the_published_threshold_and_a_curve(by_tree, tiny, tmp_path):
    score = call("scoremap", by_tree, "-o", tmp_path / "a.zarr", "--metric", "l2")
    assert all(float(row["score"]) >= 0.1 for row in rows_in(call("defects", "-", stdin=score)))
    figures = call("evaluate", "-", tiny / "mask.tif", "--plot", tmp_path / "curve.svg", stdin=score)
    assert f"{json.loads(figures)['average_precision']:.3f}" in (tmp_path / "curve.svg").read_text()


def test_a_published_model_serves_inspect_at_another_exposure(by_tree, tiny, tmp_path):
    photo = save_photo(tmp_path / "a.tif", (pixels_of(tiny / "photo.tif") * 0.8).astype(np.uint8))
    call(
        "inspect",
        tiny / "layout.gds",
        photo,
        "-o",
        tmp_path / "result",
        "--model",
        by_tree.with_name("tree.safetensors"),
    )
    assert evaluate(tmp_path / "result/golden.zarr", photo)["psnr"] > 24


@pytest.mark.parametrize("loss", ["l2", "focal"])
def test_the_unets_loss_falls(by_tree, loss, monkeypatch):
    losses, step = [], UNetTrainer.step
    monkeypatch.setattr(UNetTrainer, "step", lambda *arguments: losses.append(step(*arguments)) or losses[-1])
    train([open_tiles(by_tree.with_name("tiles.zarr"))], TrainOptions(20, arch="unet", loss=loss))
    assert np.mean(losses[-5:]) < 0.96 * np.mean(losses[:3])


def test_the_networks_and_schedules_are_the_published_ones():
    def millions(network):
        return round(sum(each.numel() for each in network.parameters()) / 1e6, 1)

    with torch.device("meta"):
        networks = UNet(24, 3), Generator(3, 3, "published"), Discriminators(6, "published")
    assert list(map(millions, networks)) == [4.3, 182.7, 8.3]
    assert SCHEDULES["sgd"].rate_at(0.99) == pytest.approx(6.48e-4)


@pytest.mark.parametrize("build", [lambda: UNet(2, 1), lambda: Generator(2, 1, "narrow")])
def test_published_networks_leave_no_seam(build):
    torch.manual_seed(0)
    network, coverage = build(), np.zeros((2, 96, 160), np.uint8)
    coverage[0, 20:70, 60:100], coverage[1, 40:50] = 255, 255
    for _ in range(40 if network.arch == "pix2pixhd" else 8):  # so that its statistics are those of such pictures
        network(signs(torch.from_numpy(coverage[None, :, 16:80, 48:112])))
    model = Model(network, ["1", "2"], None, [0.0], 100.0, "float32")
    whole, part = Window(0, 0, 96, 160), Window(43, 81, 60, 110)
    drawn = [predict(model, ArrayRaster(coverage), window, torch.device("cpu"))["image"] for window in (whole, part)]
    np.testing.assert_allclose(drawn[1], drawn[0][part.index], atol=0.03 * np.ptp(drawn[0]))


@pytest.mark.parametrize("options", [TrainOptions(14), TrainOptions(6, arch="pix2pixhd")], ids=lambda each: each.arch)
def test_an_interrupted_run_resumes_and_ends_where_an_unbroken_one_does(aligned, tmp_path, options, monkeypatch):
    whole, saves, save = train_sim([aligned], tmp_path / "whole", options), [], loop.Checkpoint.save

    def save_and_stop(checkpoint, parts, step, seconds):
        saves.append(step)
        if saves == [1, 2, 3, 4]:
            save(checkpoint, parts, step, seconds)
            raise KeyboardInterrupt

    monkeypatch.setattr(loop, "SAVE_EVERY_S", 0)
    monkeypatch.setattr(loop, "SAVE_RATIO", 0)
    monkeypatch.setattr(loop.Checkpoint, "save", save_and_stop)
    with pytest.raises(KeyboardInterrupt):
        train_sim([aligned], tmp_path / "resumed", options)
    resumed = train_sim([aligned], tmp_path / "resumed", options)
    assert saves == list(range(1, options.steps + 1))
    torch.testing.assert_close(*(Model.load(each)[0].network.state_dict() for each in (whole, resumed)))
    assert sorted(tmp_path.iterdir()) == [resumed, whole]


def test_options_that_do_not_go_together_are_refused():
    with pytest.raises(WafertoolError, match="has no --loss ce"):
        TrainOptions(loss="ce")


def test_a_picture_of_the_layout_overlaps_it_in_either_polarity(aligned, tmp_path):
    drawn = pixels_of(aligned).max(axis=0, keepdims=True)
    for picture in (drawn, 255 - drawn):
        assert evaluate(save_photo(tmp_path / "a.tif", picture), aligned)["dice"] > 0.9


def test_lpips_says_which_file_it_needs(monkeypatch):
    def offline(*arguments):
        raise ConnectionError

    monkeypatch.delenv(perceptual.VARIABLE, raising=False)
    monkeypatch.setattr("huggingface_hub.try_to_load_from_cache", lambda *arguments: None)
    monkeypatch.setattr("huggingface_hub.hf_hub_download", offline)
    with pytest.raises(WafertoolError, match=r"vgg16.*model\.safetensors.*WAFERTOOL_VGG16"):
        perceptual.lpips_network.__wrapped__(torch.device("cpu"))


def test_lpips_grows_with_the_damage(tiny):
    try:
        perceptual.lpips_network(torch.device("cpu"))
    except WafertoolError as error:
        pytest.skip(f"LPIPS cannot be loaded: {error}")
    photo = torch.from_numpy(pixels_of(tiny / "photo.tif")[None, :, :64, :64] / np.float32(255))
    noise = torch.randn(photo.shape, generator=torch.Generator().manual_seed(0))
    same, near, far = (perceptual.lpips(photo, photo + amount * noise).item() for amount in (0, 0.02, 0.2))
    assert same == 0 < 0.01 < near < far

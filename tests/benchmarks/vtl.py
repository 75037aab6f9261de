"""VTL coordinates on wafer maps, the report's studies, and monitoring."""

import subprocess
import tarfile
import time
from itertools import product

import cv2
import numpy as np
from PIL import Image

from tests.benchmarks.harness import header, row, timed
from tests.support import COMMAND, sample_data
from wafertool.io.tables import save_table
from wafertool.synth.cdsem import CdsemOptions, printed, synth_cdsem
from wafertool.synth.sem import SemOptions, draw_scene, exposed
from wafertool.vtl.calibration import Matrix
from wafertool.vtl.coordinates import NAMES, TRACKERS, coordinates, trackers
from wafertool.vtl.features import Features
from wafertool.vtl.monitor import monitor
from wafertool.vtl.validation import ProbeOptions, probe


def _described(folder, source, features, *options):
    """The table, and the seconds that it took."""
    start, path = time.perf_counter(), folder / f"{source.stem}-{features}{''.join(options)}.csv"
    with path.open("w") as table:
        subprocess.run([*COMMAND, "vtl", source, "--features", features, *options], stdout=table, check=True)
    return path, time.perf_counter() - start


def _probed(name, table, classifier):
    figures = probe(table, ProbeOptions(classifier))
    low, high = figures["interval_95"]
    row(
        name,
        figures["classifier"],
        f"{figures['balanced_accuracy']:.2%}",
        f"{low:.1%} to {high:.1%}",
        ", ".join(list(figures["anova_f"])[:3]),
    )


def _wm811k(folder):
    if not (folder / "wm811k").exists():
        with tarfile.open(sample_data("wm811k") / "maps.tar.xz") as archive:
            archive.extractall(folder / "wm811k", filter="data")
    return folder / "wm811k"


def _mixed(folder, name, least, most):
    data = np.load(sample_data("mixedwm38") / "maps.npz")
    kept = np.isin(data["labels"].sum(axis=1), range(least, most + 1))
    np.savez(folder / name, maps=data["maps"][kept], labels=data["labels"][kept])
    return folder / f"{name}.npz"


def maps(folder):
    wm811k, turned, rng = _wm811k(folder), folder / "turned", np.random.default_rng(0)
    for path in sorted(wm811k.rglob("*.png")):
        (turned / path.parent.name).mkdir(parents=True, exist_ok=True)
        picture = np.rot90(np.asarray(Image.open(path)), rng.integers(4))[:: rng.choice([1, -1])]
        Image.fromarray(picture).save(turned / path.parent.name / path.name)
    singles, mixed = _mixed(folder, "singles", 1, 1), _mixed(folder, "mixed", 0, 8)
    header("maps and features", "classifier", "balanced accuracy", "95% interval", "highest F")
    _probed("MixedWM38, single defects, the 15", _described(folder, singles, "vtl")[0], "linear")
    table, seconds = _described(folder, wm811k, "vtl")
    _probed("WM-811K, the 15", table, "linear")
    sources = {"WM-811K": wm811k, "WM-811K, turned and mirrored": turned, "MixedWM38, single defects": singles}
    for name, source in (sources | {"MixedWM38, 38 classes": mixed}).items():
        _probed(f"{name}, vtl,spatial", _described(folder, source, "vtl,spatial")[0], "auto")
    print(f"\nThe 15, whole command: {8763 / seconds:.0f} maps a second.")


def baselines(folder):
    singles = _mixed(folder, "singles", 1, 1)
    header("MixedWM38, single defects", "classifier", "balanced accuracy", "95% interval", "highest F")
    for features in ("zernike", "hu", "lbp"):
        _probed(features, _described(folder, singles, features)[0], "linear")
    _probed("hog", _described(folder, singles, "hog")[0], "svm")  # the linear one takes minutes a fold on so many
    _probed("the 15 after Perona-Malik", _described(folder, singles, "vtl", "--perona-malik")[0], "linear")


def _r2(setting, values):
    with np.errstate(all="ignore"):
        return np.nan_to_num(np.corrcoef(setting, np.transpose(values))[0, 1:] ** 2)


def _particle(rng):
    """An SEM image of a bright particle on a grainy ground."""
    spot = cv2.circle(np.zeros((290, 290)), rng.integers(110, 180, 2).tolist(), int(rng.integers(3, 14)), 1, -1)
    return rng.poisson(60 + 140 * cv2.GaussianBlur(spot, (0, 0), 2)).astype(float)


def studies(folder):
    rng, shifts, names = np.random.default_rng(0), np.linspace(-20, 20, 21).astype(int), [*NAMES, *TRACKERS]
    tracks = np.array(
        [
            [
                np.append(coordinates(seen := np.roll(picture, shift, axis=1)[25:-25, 25:-25]), trackers(seen))
                for shift in shifts
            ]
            for picture in (_particle(rng) for _ in range(20))
        ]
    )
    header("shift in x, median R²", "±20 px", "±5 px")
    fits = [
        np.median([_r2(shifts[used], each[used]) for each in tracks], axis=0)
        for used in (np.abs(shifts) <= 20, np.abs(shifts) <= 5)
    ]
    for name in ("x_p", "mt_cx", "delta_x"):
        row(name, *(each[names.index(name)] for each in fits))

    options = SemOptions(size=256, pitch=64, cd=28, dose=1e4)
    _, scene, _ = draw_scene(options, rng)
    settings = np.array(list(product(np.linspace(0.005, 0.06, 9), np.linspace(0.7, 1.3, 7))))
    values = [
        coordinates(exposed(scene * contrast, options, rng) + rng.normal(0, noise, scene.shape))
        for noise, contrast in settings
    ]
    litho = synth_cdsem(folder / "matrix", CdsemOptions(repeats=1, baseline=0, inline=0))
    focus = {
        each["coordinate"]: each for each in Matrix.read(_described(folder, litho / "matrix", "vtl")[0]).sensitivities()
    }
    print()
    header("coordinate", "R² against noise", "R² against contrast", "focus sensitivity", "its R²")
    for name, *fit in zip(NAMES, *(_r2(setting, values) for setting in settings.T), strict=True):
        row(name, *np.round(fit, 2), round(focus[name]["focus_sensitivity"], 2), round(focus[name]["focus_r2"], 2))
    for stage in ("aerial", "sem"):
        lers = [coordinates(printed(focus, 0, stage, rng)[0])[NAMES.index("ler")] for focus in (0, 50, 100, 150)]
        print(f"ler on {stage} images: {min(lers):.4f} to {max(lers):.4f}.")

    (frames := folder / "frames").mkdir(exist_ok=True)
    _, scene, _ = draw_scene(options := SemOptions(size=480, dose=30), rng)
    for number in range(600):
        cv2.imwrite(frames / f"{number}.png", (255 * exposed(scene, options, rng)).clip(0, 255).astype(np.uint8))
    print(f"The 15, whole command: {600 / timed('vtl', frames).seconds:.0f} SEM images of 480² a second.")


def monitoring(folder):
    rng, litho = np.random.default_rng(5), synth_cdsem(folder / "litho", CdsemOptions(baseline=1500, inline=0, seed=5))
    matrix, usual = (
        _described(folder, litho / "matrix", "vtl")[0],
        Features.read(_described(folder, litho / "baseline", "vtl")[0]).values(),
    )

    def table(name, values):
        save_table(
            folder / name,
            ["image", *NAMES],
            [{"image": "", **dict(zip(NAMES, each, strict=True))} for each in np.array(values).tolist()],
        )
        return folder / name

    baselines = [table(f"baseline-{number}.csv", usual[50 * number :][:50]) for number in range(10)]
    alarms = [monitor(table("inline.csv", usual[500:]), each).distances > 1 for each in baselines]
    print(f"False alarms in 1,000 images, for each of 10 baselines: {np.sum(alarms, axis=1)}.\n")
    header("drift", "runs of 10 caught within 10 images", "latest first alarm", "cause right", "with --matrix")
    for focus, dose in (50, 0), (-50, 0), (25, 0), (0, 10), (0, -10), (0, 5):
        firsts, rights = [], []
        for baseline in baselines:
            inline = table("inline.csv", [coordinates(printed(focus, dose, "sem", rng)[0]) for _ in range(10)])
            rows = [
                [each for each in monitor(inline, baseline, matrix=known).rows() if each["alarm"]]
                for known in (None, matrix)
            ]
            firsts += [rows[0][0]["number"]] if rows[0] else []
            rights += [
                [each["cause"] == ("focus" if focus else "resist or dose") for each in both]
                for both in zip(*rows, strict=True)
            ]
        row(f"{focus} nm, {dose}%", len(firsts), max(firsts, default="-"), *np.mean(rights or [[0.0, 0.0]], axis=0))

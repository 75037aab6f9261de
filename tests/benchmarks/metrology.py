"""Restoring and measuring SEM frames."""

import time
from dataclasses import replace

import numpy as np
from scipy import ndimage

from tests.benchmarks.harness import header, row, timed
from tests.support import DATA, json_of, pixels_of
from wafertool.sem.findings import Gauging
from wafertool.sem.measurement import measure, measure_frame
from wafertool.sem.restoration import restore
from wafertool.synth.sem import SemOptions, draw_scene, exposed, synth_sem

FRAMES = {
    "lines, dose 3": SemOptions(size=512, dose=3, seed=101),
    "lines, dose 30, blur 1.2": SemOptions(size=512, dose=30, blur=1.2, seed=102),
    "lines, pitch 40, at 25°": SemOptions(size=512, pitch=40, cd=18, dose=15, degrees=25, seed=103),
    "lines, blur 2.8, scan noise": SemOptions(size=512, blur=2.8, dose=12, scan_noise=0.5, seed=104),
    "holes, pitch 60": SemOptions("holes", 512, 60, 28, dose=6, seed=105),
}


def _psnr(picture, sharp):
    return 10 * np.log10(255**2 / np.mean((picture - sharp) ** 2))


def _bm3d(sem):
    import bm3d

    frame, blurred = (pixels_of(sem / f"{name}.tif")[0].astype(float) for name in ("frame", "blurred"))
    start = time.perf_counter()
    return bm3d.bm3d(frame / 255, np.std(frame - blurred) / 255) * 255, time.perf_counter() - start


def _edge_shift(picture, sharp):
    """The mean movement of the edges toward the darker material: the excess light along them, over their step."""
    slope = ndimage.gaussian_gradient_magnitude(sharp, 1.0)
    near = slope > 0.15 * slope.max()
    return (picture - sharp)[near].sum() / slope[near].sum()


def restoring(folder):
    cases = {name: DATA / "simulated" / name for name in ("sem-lines", "sem-holes") if (DATA / "simulated").exists()}
    cases |= {name: synth_sem(folder / f"sem-{options.seed}", options) for name, options in FRAMES.items()}
    header("frame", "PSNR", "BM3D's", "gain, dB", "edge shift, px", "seconds", "BM3D's")
    for name, sem in cases.items():
        start, sharp = time.perf_counter(), pixels_of(sem / "sharp.tif")[0].astype(float)
        ours = pixels_of(restore([sem / "frame.tif"], folder / "restored.tif"))[0]
        seconds, (theirs, their_seconds) = time.perf_counter() - start, _bm3d(sem)
        figures = _psnr(ours, sharp), _psnr(theirs, sharp)
        row(name, *figures, figures[0] - figures[1], round(_edge_shift(ours, sharp), 3), seconds, their_seconds)


def restoring_speed(folder):
    sem = synth_sem(folder / "sem", SemOptions(seed=106))
    header("1024², whole command", "seconds", "peak GB", "PSNR")
    for options in [], ["--method", "dip", "--preset", "lines"]:
        cost = timed("restore", sem / "frame.tif", "-o", folder / "restored.tif", *options)
        quality = _psnr(pixels_of(folder / "restored.tif"), pixels_of(sem / "sharp.tif").astype(float))
        row(" ".join(["restore", *options]), cost.seconds, cost.gigabytes, quality)


def measuring(folder):
    header(
        "frames", "CD error, px", "LER error, %", "LWR error, %", "LCDU error, %", "LER error with the noise left in, %"
    )
    rng = np.random.default_rng(7)
    for dose in (3, 8, 30):
        errors = []
        for seed in range(10):
            pitch = rng.uniform(50, 120)
            options = SemOptions(
                ("lines", "holes")[seed % 2],
                1024,
                pitch,
                pitch * rng.uniform(0.4, 0.55),
                rng.uniform(2.5, 4.5),
                rng.uniform(12, 35),
                rng.uniform(0.5, 0.9),
                rng.choice([0, 90, rng.uniform(0, 90)]),
                rng.uniform(0.8, 3),
                rng.uniform(1.2, 2.6),
                dose,
                rng.choice([0, 0.3]),
                seed=200 + seed,
            )
            errors.append(_errors(synth_sem(folder / "sem", options)))
        row(f"dose {dose}: mean absolute", *np.nanmean(np.abs(errors), axis=0))
    if (DATA / "simulated").exists():
        for name in ("sem-lines", "sem-holes"):
            row(name, *_errors(DATA / "simulated" / name))
    _repeatability()
    for pattern in ("lines", "holes"):
        sem = synth_sem(folder / "sem", SemOptions(pattern, 2048))
        print(f"2048² of {pattern}: {min(timed('measure', sem / 'frame.tif').seconds for _ in range(3)):.2f} s.")


def _errors(sem):
    found, truth = measure(sem / "frame.tif", pixel_size_um=0.001).row(), json_of(sem / "truth.json")
    pairs = [(name, name) for name in ("ler", "lwr", "lcdu")] + [("ler_measured", "ler")]
    shares = [found.get(f"{ours}_3sigma_nm", np.nan) / truth.get(f"{true}_3sigma_nm", np.nan) for ours, true in pairs]
    return found["cd_nm"] - truth["cd_nm"], *(100 * (share - 1) for share in shares)


def _repeatability():
    """Each line's CD over repeat frames, against the 50% crossing in each row after smoothing across the line."""
    options, rng = replace(SemOptions(), size=512), np.random.default_rng(0)
    _, blurred, _ = draw_scene(options, rng)
    frames = [exposed(blurred, options, rng).astype(np.float32) for _ in range(20)]
    found = [measure_frame(frame, Gauging()).features for frame in frames]
    ours = np.std([[each["cd_px"] for each in features] for features in found], axis=0, ddof=1).mean()
    plain = [
        [_thresholded(frame, round(each["x_px"]), round(options.pitch / 2)) for each in found[0]] for frame in frames
    ]
    theirs = np.std(plain, axis=0, ddof=1).mean()
    print(f"\nA line's CD over repeats scatters by {ours:.3f} px, {ours / theirs:.2f} of thresholding's {theirs:.3f}.")


def _thresholded(frame, middle, reach):
    rows = ndimage.gaussian_filter1d(frame, 2, axis=1).take(range(middle - reach, middle + reach), axis=1, mode="clip")
    level = (rows.mean(axis=0).min() + rows.mean(axis=0).max()) / 2

    def crossing(rows):
        at = (rows > level).argmax(axis=1).clip(1)
        before, after = (rows[np.arange(len(rows)), at + step] for step in (-1, 0))
        return at - ((after - level) / (after - before + 1e-12)).clip(0, 1)

    return np.mean(2 * reach - 1 - crossing(rows) - crossing(rows[:, ::-1]))

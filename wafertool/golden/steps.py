"""The single steps of an inspection, each from files to a file."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path

import numpy as np

from wafertool.compute.blocks import map_blocks
from wafertool.compute.devices import block_px, current_device
from wafertool.detection.scoring import ScoredBlock
from wafertool.errors import WafertoolError
from wafertool.geometry.windows import Window
from wafertool.golden.adaptation import adapt
from wafertool.golden.journal import BEST_BY
from wafertool.golden.loop import Checkpoint
from wafertool.golden.model import Model
from wafertool.golden.published.scores import MetricScorer
from wafertool.golden.published.tiles import Tiling, open_tiles
from wafertool.golden.scoring import GoldenScorer
from wafertool.golden.simulation import truncate_to_bfloat16, write_golden
from wafertool.golden.training import TrainOptions, train_with_journal, wafer_of
from wafertool.io.artifacts import Artifact, check_image_output, open_artifact, writing_artifact
from wafertool.io.atomic import check_replaceable, staged
from wafertool.io.images import open_image
from wafertool.io.manifests import write_manifest
from wafertool.io.omezarr import ZarrTarget
from wafertool.io.provenance import Record, fingerprint, new_record
from wafertool.io.raster import Raster
from wafertool.registration.aligned import open_aligned
from wafertool.registration.alignment import Aligned


def train_sim(
    inputs: Sequence[Path],
    output: Path,
    options: TrainOptions | None = None,
    *,
    log: Path | None = None,
    best_by: Sequence[str] | None = None,
) -> Path:
    """Train a model from layout to picture on what `align` or `tile` wrote. The same call resumes a broken run.

    The folder `log` gets the curves, sample pictures, and the best model by each of `best_by`: l2 or lpips.
    """
    options = options or TrainOptions()
    lessons = [_open_lesson(path) for path in inputs]
    wafers = [wafer_of(lesson) for lesson in lessons]
    protected = [*inputs, *(path for wafer in wafers for path in wafer.sources.values())]
    check_replaceable(output.resolve(), protected, folder=False)
    if log:
        check_replaceable(log.resolve(), [*protected, output], folder=True)
        best_by = best_by or (BEST_BY if options.loss == "lpips" else BEST_BY[:1])
    sources = {f"aligned_{number}": path for number, path in enumerate(inputs, 1)}

    def record(path: Path) -> Record:
        return new_record("model", path, sources, asdict(options)) | learned_from(wafers)

    run = new_record("model", output, sources, asdict(options) | {"best_by": log and best_by})
    checkpoint = Checkpoint(output.resolve().with_name(f".{output.name}.resume"), run)
    model, journal = train_with_journal(lessons, options, checkpoint, best_by if log else None)
    model.save(output, record(output))
    if log and journal:
        with staged(log, protected, folder=True) as folder:
            folder.mkdir()
            journal.write(folder, lambda best, path: best.save(path, record(log / path.name)))
            write_manifest(folder, new_record("training", log, sources, asdict(options)))
    checkpoint.path.unlink(missing_ok=True)
    return output


def _open_lesson(path: Path) -> Aligned | Tiling:
    is_tiles = open_artifact(path, "aligned", "tiles").record["kind"] == "tiles"
    return open_tiles(path) if is_tiles else open_aligned(path)


def learned_from(wafers: Sequence[Aligned]) -> Record:
    return {"photos": [fingerprint(wafer.sources["photo"]) for wafer in wafers]}


def model_for(path: Path, wafer: Aligned, seed: int) -> Model:
    """The model as it is for a photo that it learned; else adapted to this one."""
    model, record = Model.load(path)
    if fingerprint(wafer.sources["photo"]) not in record["photos"]:
        return adapt(model, wafer, seed)
    model.check_fits(wafer.layers, wafer.pixel_size_um, wafer.coverage.name)
    return model


def simulate(design: Path, model: Path, output: Path, *, seed: int = 0) -> Path:
    """Draw the golden image for what `align` or `rasterize` wrote."""
    check_image_output(output)
    artifact = open_artifact(design, "aligned", "raster")
    if artifact.record["kind"] == "raster":
        learned, _ = Model.load(model)
        learned.check_fits(artifact.record["layers"], artifact.record["options"]["pixel_size_um"], str(design))
        record = new_record("golden", output, {"raster": design, "model": model}, {})
        write_golden(output, record, learned, artifact.image)
    else:
        wafer = open_aligned(design)
        record = new_record("golden", output, {"aligned": design, "model": model, **wafer.sources}, {"seed": seed})
        write_golden(output, record | placed(wafer), model_for(model, wafer, seed), wafer)
    return output


def placed(wafer: Aligned) -> Record:
    """What later steps need in order to go back from pixels to the layout."""
    return {"layers": wafer.layers, "cell": wafer.cell, "alignment": wafer.alignment.to_record()}


def scoremap(
    golden: Path, output: Path, *, photo: Path | None = None, metric: str | None = None, window_px: int | None = None
) -> Path:
    """Score each pixel of the photo, by default the one that the golden image was made for.

    `metric` names one of the published scores instead of ours; `window_px` takes it over sliding windows.
    """
    check_image_output(output)
    artifact = open_artifact(golden, "golden")
    if photo is None and "photo" not in artifact.record["sources"]:
        raise WafertoolError(f"{golden}: it was drawn from a layout alone. Name the photo to compare it with.")
    sources = {"golden": golden, "photo": photo or artifact.source("photo")}
    if "layout" in artifact.record["sources"]:
        sources["layout"] = artifact.source("layout")
    record = new_record("score", output, sources, {"metric": metric, "window_px": window_px})
    write_score(output, record, artifact, open_image(sources["photo"]), metric, window_px)
    return output


def write_score(
    output: Path,
    record: Record,
    golden: Artifact,
    photo: Raster,
    metric: str | None = None,
    window_px: int | None = None,
) -> None:
    if (photo.shape, photo.dtype) != (golden.image.shape, golden.image.dtype):
        raise WafertoolError(
            f"{photo.name}: is {_describe(photo)}, but the golden image {golden.path} is {_describe(golden.image)}. "
            "Align and simulate for this photo."
        )
    made = golden.record
    record |= {
        key: made[key]
        for key in ("level", "contrast", "layers", "invisible_layers", "cell", "alignment")
        if key in made
    }
    scorer = MetricScorer.of(golden, photo, metric, window_px) if metric else GoldenScorer.from_artifact(golden, photo)
    blocks = photo.window.blocks(block_px(current_device()) * made.get("binning", 1))
    with writing_artifact(output, record, photo.shape[1:], np.float32, golden.image.pixel_size) as targets:
        injection_rows = np.concatenate(list(map_blocks(partial(_write_block, scorer, targets), blocks, "Scoring")))
        record |= scorer.to_record(injection_rows) if isinstance(scorer, GoldenScorer) else scorer.to_record()


def _describe(image: Raster) -> str:
    return "{2} × {1} px with {0} channels of {3}".format(*image.shape, image.dtype)


def _write_block(scorer: GoldenScorer | MetricScorer, targets: Mapping[str, ZarrTarget], block: Window) -> np.ndarray:
    """Write the block's scores, and return the rows of the defects that were injected into it."""
    scored = (
        scorer.score_block(block)
        if isinstance(scorer, GoldenScorer)
        else ScoredBlock(scorer.score(block), np.empty((0, 6)))
    )
    targets["image"].write(block, truncate_to_bfloat16(scored.score))
    return scored.injections

"""The main job: from a layout and the photos of one sample to a result directory."""

import os
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from datetime import datetime
from pathlib import Path

from wafertool.compute.devices import current_device
from wafertool.compute.stopwatch import Stopwatch
from wafertool.dies.findings import Criteria, prepare_rules
from wafertool.dies.floorplan import open_all_layers
from wafertool.dies.judgement import CONTENTS, check_unedited, write_results
from wafertool.errors import WafertoolError
from wafertool.geometry import affine
from wafertool.golden.evidence import Evidence
from wafertool.golden.model import MAX_SCALE_ERROR, Model
from wafertool.golden.simulation import write_golden
from wafertool.golden.steps import learned_from, model_for, placed, write_score
from wafertool.golden.training import TrainOptions, train
from wafertool.io.artifacts import open_artifact
from wafertool.io.atomic import staged
from wafertool.io.images import image_files, open_photo
from wafertool.io.provenance import Record, describe_source, new_record
from wafertool.io.results import FRAMES_NAME, GOLDEN_NAME, MODEL_NAME, SCORE_NAME, Identity, list_frame_directories
from wafertool.layout.design import Design
from wafertool.registration.aligned import AlignOptions, align_photo, get_overlay_path
from wafertool.registration.alignment import Aligned, DrawnRaster


@dataclass(frozen=True)
class InspectOptions:
    align: AlignOptions = field(default_factory=AlignOptions)
    train: TrainOptions = field(default_factory=TrainOptions)
    model: Path | None = None  # of an earlier wafer of the process, to use instead of training
    criteria: Criteria = field(default_factory=Criteria)
    identity: Identity = field(default_factory=Identity)
    discard_edits: bool = False  # replace an earlier result even if its tables were edited


def inspect(layout: Path, photo: Path | Sequence[Path], output: Path, options: InspectOptions | None = None) -> Record:
    """Write the results into the directory `output`, and return what its summary.json holds.

    `photo` is an image, a directory of images, or a sequence of either: frames of one sample at one magnification.
    """
    options, clock = options or InspectOptions(), Stopwatch({})
    arguments = [photo] if isinstance(photo, Path) else list(photo)
    photos = _list_photos(arguments, get_overlay_path(output))
    exclusions = tuple(dict.fromkeys([*options.align.exclusions, *options.criteria.recipe.exclusions]))
    align_options = replace(options.align, exclusions=exclusions)
    shared_inputs = {"layout": layout} | ({"earlier_model": options.model} if options.model else {})
    roles = ["photo"] if len(photos) == 1 else [f"photo_{number}" for number in range(1, len(photos) + 1)]
    inputs = shared_inputs | dict(zip(roles, photos.values(), strict=True))
    settings = align_options.to_record() | asdict(options.train) | {"device": str(current_device())}
    if options.model:
        Model.load(options.model)  # a bad model should fail before the alignment, not after
    if not options.discard_edits:
        check_unedited(output)
    with staged(output, [*inputs.values(), *options.criteria.recipe.paths], folder=True) as staging:
        staging.mkdir()

        def build_record(artifact_type: str, path: Path, sources: dict[str, Path], **siblings: Path) -> Record:
            record = new_record(artifact_type, output / path.relative_to(staging), sources, settings)
            record["sources"] |= {role: describe_source(sibling, path.parent) for role, sibling in siblings.items()}
            return record

        with clock("align"):
            wafers, design = _align_frames(layout, list(photos.values()), align_options, get_overlay_path(output))
            first = wafers[0]
            # Likewise a misspelt cell or layer, before the training.
            die_design = open_all_layers(design, layout, first.cell) if align_options.layers else design
            prepare_rules(options.criteria, die_design, layout, first.cell, first.alignment.pixel_size)
        with clock("train"):
            model_path, seed = staging / MODEL_NAME, options.train.seed
            model = model_for(options.model, first, seed) if options.model else train(wafers, options.train)
            model.save(model_path, build_record("model", model_path, inputs) | learned_from(wafers))
        directories = list_frame_directories(staging, len(photos))
        with clock("simulate"):
            for wafer, directory in zip(wafers, directories, strict=True):
                golden_path, sources = directory / GOLDEN_NAME, shared_inputs | wafer.sources
                record = build_record("golden", golden_path, sources, model=model_path) | placed(wafer)
                write_golden(golden_path, record, model, wafer)
        with clock("score"):
            frames = []
            for name, wafer, directory in zip(photos, wafers, directories, strict=True):
                golden, score_path = open_artifact(directory / GOLDEN_NAME), directory / SCORE_NAME
                record = build_record("score", score_path, shared_inputs | wafer.sources, golden=golden.path)
                write_score(score_path, record | {"image": name}, golden, wafer.photo)
                frames.append(Evidence.of(open_artifact(score_path), golden.image, wafer.photo, layout, design))
        contents = CONTENTS if len(frames) == 1 else [*CONTENTS, FRAMES_NAME]
        summary_fields = {
            "identity": asdict(replace(options.identity, wafer=options.identity.wafer or arguments[0].absolute().stem)),
            "inspected_at": datetime.now().astimezone().isoformat(timespec="seconds"),
            "timings_s": clock.seconds,
            "wafertool": build_record("inspection", staging / "inspection", inputs) | {"contents": contents},
        }
        return write_results(staging, frames, options.criteria, summary_fields, ["klarf", "lyrdb"])


def _list_photos(arguments: Sequence[Path], overlay: Path) -> dict[str, Path]:
    """Return each distinct image by its path from the common directory. An earlier run's `overlay` is no frame."""
    paths = list(
        {path.resolve(): path for path in image_files(arguments) if path.resolve() != overlay.resolve()}.values()
    )
    if not paths:
        raise WafertoolError("There is no photo to inspect. Name at least one image.")
    absolute_paths = [Path(os.path.normpath(path.absolute())) for path in paths]
    root = os.path.commonpath([path.parent for path in absolute_paths])
    return {absolute.relative_to(root).as_posix(): path for absolute, path in zip(absolute_paths, paths, strict=True)}


def _align_frames(
    layout: Path, photos: Sequence[Path], options: AlignOptions, overlay: Path
) -> tuple[list[Aligned], Design]:
    """Align every photo to the layout, which is parsed once. Raise at the first that cannot share the model."""
    if len(photos) > 1 and (options.points or options.near_um):
        raise WafertoolError(f"--points and --near describe one photo, and there are {len(photos)}. Leave them out.")
    if len(photos) > 1:
        _check_pixel_formats(photos)
    first = align_photo(layout, photos[0], options, overlay=overlay)
    assert isinstance(first.coverage, DrawnRaster)
    wafers, design = [first], first.coverage.design
    for photo in photos[1:]:
        wafers.append(align_photo(layout, photo, options, design=design, overlay=overlay))
        ratio = affine.get_scale(wafers[-1].alignment.um_to_px) / affine.get_scale(first.alignment.um_to_px)
        if abs(1 / ratio - 1) > MAX_SCALE_ERROR:
            raise WafertoolError(
                f"{photo}: its magnification is {ratio:.3g} times that of {photos[0]}, and frames share one model. "
                "Inspect each magnification separately."
            )
    return wafers, design


def _check_pixel_formats(photos: Sequence[Path]) -> None:
    formats = [f"{image.shape[0]} channels of {image.dtype}" for image in map(open_photo, photos)]
    for photo, pixel_format in zip(photos, formats, strict=True):
        if pixel_format != formats[0]:
            raise WafertoolError(
                f"{photo}: has {pixel_format}, but {photos[0]} has {formats[0]}. Convert it, or inspect it separately."
            )

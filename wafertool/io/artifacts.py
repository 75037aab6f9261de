"""Image results: one image, any companions of its size, and a record, as OME-Zarr or as TIFF."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import DTypeLike

from wafertool.errors import WafertoolError
from wafertool.geometry.lengths import PixelSize
from wafertool.io.atomic import staged
from wafertool.io.images import open_image, read_record
from wafertool.io.omezarr import MAIN, ZarrRaster, ZarrTarget, create_array, create_image
from wafertool.io.provenance import Record, check_record, source_path
from wafertool.io.raster import Raster, check_size


@dataclass(frozen=True)
class Artifact:
    path: Path
    image: Raster
    record: Record

    def companion(self, name: str) -> Raster:
        if self.path.is_dir():
            return ZarrRaster(self.path, name)
        from wafertool.io.tiff import open_tiff

        return open_tiff(self.path, series=self.record["contents"].index(name))

    def source(self, role: str) -> Path:
        return source_path(self.record, role, self.path)


def open_artifact(path: Path, *kinds: str) -> Artifact:
    image = open_image(path)
    return Artifact(path, image, check_record(read_record(path), path, *kinds))


def check_image_output(output: Path) -> bool:
    """Whether `output` asks for Zarr rather than TIFF."""
    if output.suffix.lower() not in (".zarr", ".tif", ".tiff"):
        raise WafertoolError(f"{output}: the suffix picks the format. End it in .zarr or .tif.")
    return output.suffix.lower() == ".zarr"


@contextmanager
def writing_artifact(
    output: Path,
    record: Record,
    shape: tuple[int, ...],
    dtype: DTypeLike,
    pixel_size: PixelSize | None,
    companions: Mapping[str, DTypeLike] | None = None,
) -> Iterator[dict[str, ZarrTarget]]:
    """Give the arrays to fill, as "image" and by companion's name. `record` may grow until the block ends."""
    is_zarr, companions = check_image_output(output), companions or {}
    check_size(str(output), *shape[-2:])
    inputs = [output.resolve().parent / source["path"] for source in record["sources"].values()]
    with staged(output, inputs, folder=is_zarr) as built:
        # Workers cannot write one TIFF at once, so that is gathered in Zarr first.
        store = built if is_zarr else built.with_name("blocks.zarr")
        group = create_image(store, shape, np.dtype(dtype), pixel_size)
        for name, companion_dtype in companions.items():
            create_array(group, name, shape[-2:], np.dtype(companion_dtype))
        yield {"image": ZarrTarget(store, MAIN), **{name: ZarrTarget(store, name) for name in companions}}
        record["contents"] = [MAIN, *companions]
        group.attrs["wafertool"] = record
        if not is_zarr:
            from wafertool.io.tiff_writer import write_tiff

            write_tiff(built, [ZarrRaster(store, name) for name in record["contents"]], record)

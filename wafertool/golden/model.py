"""A trained model: the network, and what is needed to use it on another wafer."""

import copy
import importlib
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch

from wafertool.errors import WafertoolError, reading
from wafertool.golden.painter import Drawing, Painter
from wafertool.golden.patches import Patches
from wafertool.io.models import read_model, write_model
from wafertool.io.provenance import Record

MAX_SCALE_ERROR = 0.05


@dataclass(frozen=True)
class Model:
    network: Painter
    layers: list[str]
    pixel_size_um: float | None
    level: list[float]  # the network's zero in each channel, in the photo's own values
    contrast: float  # and its unit
    dtype: str  # of the photo
    binning: int = 1  # the network's pixel is this many of the photo's wide
    invisible_layers: list[str] = field(default_factory=list)  # drawn, but not shown by the photos that it learned
    _copies: dict[torch.device, Painter] = field(default_factory=dict, init=False, repr=False, compare=False)

    def predict(self, coverage: np.ndarray, device: torch.device) -> Drawing:
        """In the photo's values, for uint8 coverage that is the network's `margin_px` wider all round."""
        with _copying:
            if device not in self._copies:
                network = copy.deepcopy(self.network).eval()
                self._copies[device] = network.to(device, memory_format=torch.channels_last)  # type: ignore
        with torch.inference_mode():
            drawing = self._copies[device].draw(coverage, device)
            drawing.colour.mul_(self.contrast).add_(torch.tensor(self.level, device=device)[:, None, None])
            drawing.spread.mul_(self.contrast)
            return drawing

    @property
    def palette(self) -> np.ndarray | None:
        """(colour, channel) in the photo's values, if the model chooses among fixed colours."""
        palette = self.network.palette
        return None if palette is None else palette.cpu().numpy() * self.contrast + np.array(self.level, np.float32)

    @torch.no_grad()
    def patch_colours(self, patches: Patches) -> np.ndarray:
        """What the network draws as it now stands, to go beside `patches.photo`."""
        device = next(self.network.buffers()).device
        groups = torch.from_numpy(patches.coverage).to(device).split(8, dim=1)
        colours = torch.cat([self.network.eval().colours(group) for group in groups]).cpu().numpy()
        return colours * self.contrast + np.array(self.level, np.float32)[:, None, None]

    def check_fits(self, layers: list[str], pixel_size_um: float | None, name: str) -> None:
        check_fits(self.layers, self.pixel_size_um, layers, pixel_size_um, name)

    def save(self, output: Path, record: Record) -> None:
        settings = {name: getattr(self, name) for name in _SETTINGS}
        weights = {name: tensor.cpu().numpy() for name, tensor in self.network.state_dict().items()}
        settings |= {
            "binning": self.binning,
            "invisible_layers": self.invisible_layers,
            "arch": self.network.arch,
            "network": self.network.settings,
        }
        write_model(output, weights, record | settings | {"weights": sum(map(np.size, weights.values()))})

    @classmethod
    def load(cls, path: Path) -> tuple["Model", Record]:
        weights, record = read_model(path, "model")
        with reading(path, "a golden-image model"):
            network = _architecture(record["arch"])(
                len(record["layers"]), len(record["level"]), **record.get("network", {})
            )
            network.load_state_dict({name: torch.from_numpy(array) for name, array in weights.items()})
            stored = {name: record[name] for name in (*_SETTINGS, "binning", "invisible_layers") if name in record}
            return cls(network, **stored), record


_SETTINGS = ("layers", "pixel_size_um", "level", "contrast", "dtype")
_copying = threading.Lock()


def check_fits(
    known: list[str], known_um: float | None, layers: list[str], pixel_size_um: float | None, name: str
) -> None:
    """Refuse a design whose layers or scale are not those that a model knows."""
    if layers != known:
        raise WafertoolError(
            f"{name}: has the layers {','.join(layers)}, but the model was trained on {','.join(known)}. "
            "Pass the model's with --layers, or train a new model."
        )
    if pixel_size_um and known_um and abs(pixel_size_um / known_um - 1) > MAX_SCALE_ERROR:
        raise WafertoolError(
            f"{name}: has a pixel size of {pixel_size_um:g} µm, "
            f"but the model was trained at {known_um:g} µm. Train a new model at this magnification."
        )


def _architecture(name: str) -> Callable[..., Painter]:
    module, network = {
        "lean": ("network", "LeanNetwork"),
        "unet": ("published.unet", "UNet"),
        "tree": ("published.tree", "Tree"),
        "pix2pixhd": ("published.pix2pixhd", "Generator"),
    }[name]
    return getattr(importlib.import_module(f"wafertool.golden.{module}"), network)

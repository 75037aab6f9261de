"""A diced piece in a tray or on a stage."""

from dataclasses import dataclass

import numpy as np

from wafertool.synth.floorplan import Floorplan
from wafertool.synth.layout_map import LayoutMap
from wafertool.synth.texture import Texture

EDGE_EXCLUSION_PX = 12  # no defect is injected this close to the sawn edge


@dataclass(frozen=True)
class Tray:
    piece_box_um: np.ndarray
    pocket_box_um: np.ndarray | None  # None on a flat stage
    wall_width_px: float
    colour: np.ndarray
    texture: Texture
    texture_contrast: float
    edge_width_px: float
    edge_chipping: Texture

    @classmethod
    def sample(cls, rng: np.random.Generator, floorplan: Floorplan, *, shows_edge_dies: bool) -> "Tray":
        um, outward = floorplan.pixel_size_um, np.array([-1, -1, 1, 1])
        margin_um = floorplan.street_um + rng.uniform(0.1, 0.2, 4) * floorplan.die_size_um.min()
        piece_box_um = floorplan.bounds_um + outward * (margin_um if shows_edge_dies else rng.uniform(8, 20, 4) * um)
        side_um = (piece_box_um[2:] - piece_box_um[:2]).min()
        pocket_box_um = piece_box_um + outward * rng.uniform(0.02, 0.12, 4) * side_um
        is_brushed_stage = rng.random() < 0.5
        brightness = rng.uniform(0.08, 0.3) if is_brushed_stage else rng.uniform(0.15, 0.7)
        return cls(
            piece_box_um=piece_box_um,
            pocket_box_um=None if is_brushed_stage else pocket_box_um,
            wall_width_px=rng.uniform(0.03, 0.08) * side_um / um,
            colour=(brightness * rng.uniform(0.85, 1.15, 3)).astype(np.float32),
            texture=Texture.sample(rng, (70, 2.5) if is_brushed_stage else (9, 9)),
            texture_contrast=0.25 if is_brushed_stage else 0.04,
            edge_width_px=rng.uniform(2, 5),
            edge_chipping=Texture.sample(rng, (4, 4)),
        )

    def composite(self, image: np.ndarray, layout_map: LayoutMap) -> np.ndarray:
        """Return the supersampled `image` with the sawn edge on it and the tray around it."""
        depth_px = layout_map.compute_depth_px(self.piece_box_um)
        if depth_px.min() > EDGE_EXCLUSION_PX:
            return image
        shading = (1 + self.texture_contrast * self.texture.render(layout_map.window)).clip(0)
        shading *= 1 - 0.5 * np.exp(np.minimum(depth_px, 0) / 10)  # the piece's shadow
        if self.pocket_box_um is not None:
            wall_offset_px = np.abs(layout_map.compute_depth_px(self.pocket_box_um) + self.wall_width_px / 2)
            shading *= 1 - 0.8 * ((self.wall_width_px / 2 - wall_offset_px) / 6 + 0.5).clip(0, 1)
        chipping = self.edge_chipping.render(layout_map.window)
        edge_alpha = (self.edge_width_px + 0.8 * chipping.clip(-1, 4) - depth_px).clip(0, 1)[..., None]
        image = image + edge_alpha * ((0.95 + 0.15 * chipping)[..., None] - image)
        piece_alpha = (depth_px + 0.5).clip(0, 1)[..., None]
        return (piece_alpha * image + (1 - piece_alpha) * shading[..., None] * self.colour).astype(np.float32)

"""A process's recipe: its options, the names of its layers, and its rules."""

import tomllib
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from wafertool.errors import WafertoolError, reading
from wafertool.geometry.lengths import parse_length
from wafertool.io.results import CLASSES
from wafertool.registration.valid_area import Exclusion

RULE_SECTIONS = ("care", "ignore", "kill")
SECTIONS = ("options", "layers", *RULE_SECTIONS, "exclude", "require")
EXCLUSION_KEYS = ("layer", "within", "box", "pixel-box")
CONDITIONS = ("layer", "within", "box", "die-box", "class", "over", "under")

Box = tuple[float, ...]


@dataclass(frozen=True)
class Rule:
    """A defect fits if it meets every condition that is set."""

    layers: tuple[str, ...] = ()  # any of them
    within_um: float = 0.0  # of those layers
    box_um: Box | None = None
    die_box_um: Box | None = None  # in the coordinates of the die's own cell
    classes: tuple[str, ...] = ()
    over_um: float | None = None
    under_um: float | None = None

    @property
    def needs_scale(self) -> bool:
        return any((self.within_um, self.box_um, self.die_box_um, self.over_um, self.under_um))

    @property
    def matches_any_defect(self) -> bool:
        """Whether it selects by position alone."""
        return not self.over_um and self.under_um is None and set(self.classes or CLASSES) == set(CLASSES)


@dataclass(frozen=True)
class Recipe:
    options: dict[str, Any] = field(default_factory=dict)  # for the command line, by long name
    layer_names: dict[str, str] = field(default_factory=dict)  # from "2/0" to "waveguide"
    care: tuple[Rule, ...] = ()  # if there are any, only defects that fit one are listed
    ignore: tuple[Rule, ...] = ()
    kill: tuple[Rule, ...] = ()  # if there are none, every listed defect kills its die
    name: str = "the recipe"
    text: str = ""
    paths: tuple[Path, ...] = field(default=(), compare=False)  # its file, which no output may replace
    exclusions: tuple[Exclusion, ...] = ()  # left out of the alignment, the training and the scoring
    required_layers: tuple[str, ...] = ()  # no die passes unless the photo shows all of them
    edge_exclusion_um: float | None = None  # what `options` states, to compare with an inspection's

    @classmethod
    def read(cls, path: Path) -> "Recipe":
        with reading(path, "a UTF-8 recipe"):
            text = path.read_text(encoding="utf-8-sig")
        return replace(cls.parse(text, str(path)), paths=(path,))

    @classmethod
    def parse(cls, text: str, name: str) -> "Recipe":
        try:
            content = _keyed(tomllib.loads(text), SECTIONS, "the top level")
            _check_require_position(content)
            names = {key.lower(): _layer(value) for key, value in _table(content.get("layers", {}), "[layers]").items()}
            care, ignore, kill = (
                tuple(_rule(each, names, f"[[{section}]]") for each in _listed(content.get(section, [])))
                for section in RULE_SECTIONS
            )
            options = _keyed(content.get("options", {}), None, "[options]")
            exclusions = tuple(_parse_exclusion(each, names) for each in _listed(content.get("exclude", [])))
            required_layers = _resolve_layers(content.get("require", []), names)
            edge_exclusion_um = parse_length(str(options["edge-exclusion"])) if "edge-exclusion" in options else None
        except (ValueError, RecursionError) as error:
            raise WafertoolError(f"{name}: {str(error).rstrip('.')}. Correct the recipe.") from None
        spelled = {_layer(value): key for key, value in content.get("layers", {}).items()}
        return cls(options, spelled, care, ignore, kill, name, text, (), exclusions, required_layers, edge_exclusion_um)

    def layer_name(self, layer: str) -> str:
        return self.layer_names.get(_layer(layer), layer)


def _table(value: Any, where: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise ValueError(f"{where} should be a table of keys and values")
    return value


def _keyed(value: Any, known: tuple[str, ...] | None, where: str) -> dict[str, Any]:
    """A misspelt key must not be passed over: a rule would then be wider than was meant."""
    table = {key.lower().replace("_", "-"): each for key, each in _table(value, where).items()}
    if len(table) < len(value):
        raise ValueError(f"{where} has one key in two spellings")
    if known and (unknown := [key for key in table if key not in known]):
        raise ValueError(f"{where} has the key {unknown[0]!r}, which is none of {', '.join(known)}")
    return table


def _listed(value: Any) -> list:
    return value if isinstance(value, list) else [value]


def _layer(value: Any) -> str:
    parts = [part.strip() for part in str(value).split("/")]
    if len(parts) > 2 or not all(part.isdecimal() for part in parts):
        raise ValueError(f'{value!r} is neither a layer, like "2/0", nor a name from [layers]')
    return "/".join(str(int(part)) for part in [*parts, "0"][:2])


def _box(value: Any) -> Box:
    box = tuple(parse_length(str(each)) for each in (value.split(",") if isinstance(value, str) else _listed(value)))
    if len(box) != 4:
        raise ValueError(f"the box {value!r} should be four lengths: x0, y0, x1, y1")
    if box[0] == box[2] or box[1] == box[3]:
        raise ValueError(f"the box {value!r} has no area. Its order is x0, y0, x1, y1")
    return min(box[::2]), min(box[1::2]), max(box[::2]), max(box[1::2])


def _rule(value: Any, names: dict[str, str], where: str) -> Rule:
    rule = _keyed(value, CONDITIONS, where)
    if not rule or [] in rule.values():
        raise ValueError(f"a {where} rule, or a list in it, is empty")
    if "within" in rule and "layer" not in rule:
        raise ValueError(f"a {where} rule has `within` but no `layer`")
    classes = tuple(str(each).lower() for each in _listed(rule.get("class", [])))
    if unknown := set(classes) - set(CLASSES):
        raise ValueError(f"{min(unknown)!r} is none of the classes {', '.join(CLASSES)}")
    within, over, under = (parse_length(str(rule[key])) if key in rule else None for key in ("within", "over", "under"))
    if min(within or 0, over or 0, under or 0) < 0:
        raise ValueError(f"a {where} rule has a negative length")
    if under is not None and (over or 0) >= under:
        raise ValueError(f"a {where} rule can never match: no size is over {over or 0:g} µm and under {under:g} µm")
    layers = _resolve_layers(rule.get("layer", []), names)
    box, die_box = (_box(rule[key]) if key in rule else None for key in ("box", "die-box"))
    return Rule(layers, within or 0.0, box, die_box, classes, over, under)


def _resolve_layers(value: Any, names: dict[str, str]) -> tuple[str, ...]:
    return tuple(names.get(str(each).lower()) or _layer(each) for each in _listed(value))


def _check_require_position(content: dict[str, Any]) -> None:
    """TOML puts a key that follows a table's header into that table, where it would require nothing."""
    for section in ("options", "layers"):
        if "require" in map(str.lower, _table(content.get(section, {}), f"[{section}]")):
            raise ValueError(f"`require` is within [{section}], and must come before the first section")


def _parse_exclusion(value: Any, names: dict[str, str]) -> Exclusion:
    conditions = _keyed(value, EXCLUSION_KEYS, "[[exclude]]")
    box_px = _parse_pixel_box(conditions.pop("pixel-box")) if "pixel-box" in conditions else None
    rule = _rule(conditions, names, "[[exclude]]") if conditions or not box_px else Rule()
    return Exclusion(rule.layers, rule.within_um, rule.box_um, box_px)


def _parse_pixel_box(value: Any) -> Box:
    parts = value.split(",") if isinstance(value, str) else _listed(value)
    try:
        return _box([float(str(part).strip().removesuffix("px")) for part in parts])
    except ValueError:
        raise ValueError(f"the pixel-box {value!r} should be x0, y0, x1, y1 in pixels, and have an area") from None

import ast

import pytest

from tests.support import ROOT

# A package may import from its own level and from those below it.
LEVELS = [
    {"errors", "geometry"},
    {"compute"},
    {"io"},
    {"imaging"},
    {"metrics"},
    {"layout", "sem", "vtl"},
    {"registration", "synth"},
    {"detection"},
    {"golden"},
    {"dies", "dicing", "report"},
    {"inspection", "describe"},
    {"cli", "__main__"},
]
LEVEL_OF = {name: level for level, names in enumerate(LEVELS) for name in names} | {"__init__": 0}


@pytest.mark.parametrize("package", sorted(path.stem for path in (ROOT / "wafertool").glob("[a-z]*")))
def test_imports_point_one_way(package):
    for path in [*(ROOT / "wafertool" / package).rglob("*.py"), *(ROOT / "wafertool").glob(f"{package}.py")]:
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("wafertool."):
                assert LEVEL_OF[node.module.split(".")[1]] <= LEVEL_OF[package], f"{path.name} imports {node.module}"

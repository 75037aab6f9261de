"""Models on disk: safetensors, with the record in the metadata. Nothing is unpickled."""

import json
from pathlib import Path

import numpy as np
from safetensors import safe_open
from safetensors.numpy import save

from wafertool.errors import reading
from wafertool.io.atomic import staged
from wafertool.io.provenance import Record, check_record


def write_model(output: Path, weights: dict[str, np.ndarray], record: Record) -> None:
    inputs = [output.resolve().parent / source["path"] for source in record["sources"].values()]
    contiguous = {name: np.asarray(array, order="C") for name, array in weights.items()}
    with staged(output, inputs) as built:
        built.write_bytes(save(contiguous, metadata={"wafertool": json.dumps(record)}))


def read_model(path: Path, *kinds: str) -> tuple[dict[str, np.ndarray], Record]:
    with reading(path, "a model"), safe_open(path, framework="numpy") as file:
        record = check_record(json.loads((file.metadata() or {}).get("wafertool", "null")), path, *kinds)
        return {name: file.get_tensor(name) for name in file.keys()}, record  # noqa: SIM118 (not a dict)


def is_model(magic: bytes) -> bool:
    return magic[8:10] == b'{"'

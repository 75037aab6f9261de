"""Grading `classify-streets` against a simulated wafer's truth."""

import numpy as np

from tests.support import columns_of


def matched(rows, truth):
    """For each true street, the reported row within 10 px of it, or None."""
    found = {}
    for row in rows:
        found.setdefault((row["side"], row["image"] if truth[0].get("image") else None), []).append(row)
    places = {key: columns_of(own, "x_px", "y_px") for key, own in found.items()}
    pairs = []
    for true, place in zip(truth, columns_of(truth, "x_px", "y_px"), strict=True):
        key = true["side"], true.get("image") or None
        apart = np.linalg.norm(places.get(key, np.full((1, 2), np.inf)) - place, axis=1)
        pairs.append((true, found[key][apart.argmin()] if apart.min() < 10 else None, apart.min()))
    return pairs


def street_figures(pairs):
    hits = [(true["class"], row["class"], error) for true, row, error in pairs if row]
    true, called, errors = map(np.array, zip(*hits, strict=True))
    return {
        "found": len(hits) / len(pairs),
        "error_px": float(np.sqrt(np.mean(errors**2))),
        "class_mean": float(np.mean([np.mean(called[true == name] == name) for name in set(true)])),
        "caught": float(np.mean(called[true == "bad"] == "bad")) if "bad" in true else 1.0,
        "called_bad": float(np.mean(called[true != "bad"] == "bad")),
    }

"""The simulated wafers that the benchmarks inspect."""

import numpy as np

from wafertool.synth.wafer import WaferOptions

VARIED = {
    "plain": WaferOptions(seed=1),
    "grey": WaferOptions(seed=2, grey=True),
    "round": WaferOptions(2400, 2400, seed=3, round=True),
    "24-layers": WaferOptions(seed=4, layers=24),
    "16-bit": WaferOptions(2600, 1500, 0.8, seed=5, bits=16),
    "12-bit-grey": WaferOptions(1800, 2300, 12.0, 5, seed=6, bits=12, grey=True),
    "single-field": WaferOptions(seed=13, layers=12, stitched=False),
    "dirty": WaferOptions(seed=14, defects_per_mpx=80),
    "small": WaferOptions(840, 643, seed=12),
    "few-designs": WaferOptions(2400, 2400, seed=15, round=True, designs=3),
}
WIDE = {
    "wide": WaferOptions(seed=7, wide_defects=True),
    "wide-grey": WaferOptions(seed=8, wide_defects=True, grey=True),
    "wide-round": WaferOptions(2400, 2400, seed=9, layers=14, wide_defects=True, round=True),
}
CLEAN = {
    "clean": WaferOptions(3000, 3000, seed=10, defects_per_mpx=0),
    "clean-round": WaferOptions(3400, 3400, seed=11, layers=16, defects_per_mpx=0, round=True),
    "clean-round-grey": WaferOptions(3000, 3000, seed=16, defects_per_mpx=0, round=True, grey=True),
}


def drawn_at_random(seed):
    rng = np.random.default_rng(seed)
    width, height = rng.integers(1800, 2500, 2).tolist()
    is_round, grey, wide = (rng.random(3) < (0.4, 0.3, 0.3)).tolist()
    layers = int(rng.choice([5, 8, 12, 16, 24]))
    return WaferOptions(
        width, width if is_round else height, layers=layers, wide_defects=wide, round=is_round, grey=grey, seed=seed
    )


UNSEEN = {f"seed-{seed}": drawn_at_random(seed) for seed in range(600, 616)}  # tune nothing on these

"""The kernels that the tests of this family must reach."""

QUANTILE_KERNELS = [
    f"quantile.{name}"
    for name in ("fixed", "network", "masks", "sliding", "reduction", "any", "reference")
]
MODE_KERNELS = ["mode.pairs", "mode.reference", "mode.network", "mode.any"]
KERNELS = QUANTILE_KERNELS + MODE_KERNELS

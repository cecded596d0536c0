"""The kernels that the tests of this family must reach."""

KERNELS = [
    f"quantile.{name}"
    for name in ("fixed", "network", "masks", "sliding", "reduction", "any", "reference")
]

"""The kernels that the tests of this family must reach."""

KERNELS = [f"relu_{op}.{name}" for op in ("pack", "unpack") for name in ("words", "any")]

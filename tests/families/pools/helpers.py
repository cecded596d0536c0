"""The kernels that the tests of padding modes and fractional pools must reach."""

KERNELS = ["pad.any", "fold.any", "unpad.any", "padded_scatter.columns", "fractional.any"]

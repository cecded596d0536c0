from support.operations.operation import IMAGE, LINE, VOLUME, Operation

import poolgrad.functional as P

CROSS = [[0, 1, 0], [1, 1, 1], [0, 1, 0]]

OPERATIONS = {
    "median_pool1d": Operation(
        LINE, lambda x: P.median_pool1d(x, 4, 2, 1, ceil_mode=True, return_indices=True)[0]
    ),
    "median_pool2d": Operation(
        IMAGE, lambda x: P.median_pool2d(x, 3, 1, "same", padding_mode="reflect")
    ),
    "quantile_pool2d": Operation(
        IMAGE, lambda x: P.quantile_pool2d(x, 0.3, 3, 1, 1, padding_mode="zeros", footprint=CROSS)
    ),
    "quantile_pool3d": Operation(VOLUME, lambda x: P.quantile_pool3d(x, 0.75, 2, 1, "same")),
}
KERNELS = [
    f"quantile.{name}" for name in ("fixed", "network", "sliding", "reduction", "any", "reference")
]

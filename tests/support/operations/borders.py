from support.operations.operation import IMAGE, LINE, Operation

import poolgrad.functional as P

OPERATIONS = {
    "max_reflect": Operation(IMAGE, lambda x: P.max_pool2d(x, 3, 2, 1, padding_mode="reflect")),
    "avg_circular": Operation(
        LINE, lambda x: P.avg_pool1d(x, 3, 1, "same", padding_mode="circular")
    ),
}
KERNELS = ["pad.any", "fold.any", "unpad.any"]

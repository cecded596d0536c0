from typing import NamedTuple

LINE, IMAGE, VOLUME = (2, 2, 7), (2, 2, 4, 5), (2, 1, 3, 4, 3)


class Operation(NamedTuple):
    shape: tuple
    call: object
    vectorised: bool = True  # whether float32 reaches a vector kernel
    sharded: bool = True  # whether the call makes no tensor that a DTensor would refuse to meet

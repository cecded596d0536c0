OPERATIONS = {}
KERNELS = ["pad.any", "fold.any", "unpad.any"]

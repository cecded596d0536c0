"""Pooling as functions. Where `torch.nn.functional` has one, ours has its signature and results."""

from poolgrad.functional import _regions_script  # noqa: F401 (It registers with TorchScript.)
from poolgrad.functional._adaptive import (
    adaptive_avg_pool1d,
    adaptive_avg_pool2d,
    adaptive_avg_pool3d,
    adaptive_max_pool1d,
    adaptive_max_pool2d,
    adaptive_max_pool3d,
)
from poolgrad.functional._averages import (
    avg_pool1d,
    avg_pool2d,
    avg_pool3d,
    lp_pool1d,
    lp_pool2d,
    lp_pool3d,
    sum_pool1d,
    sum_pool2d,
    sum_pool3d,
)
from poolgrad.functional._blur import blur_pool1d, blur_pool2d, blur_pool3d
from poolgrad.functional._extremes import (
    max_pool1d,
    max_pool2d,
    max_pool3d,
    min_pool1d,
    min_pool2d,
    min_pool3d,
)
from poolgrad.functional._fractional import fractional_max_pool2d, fractional_max_pool3d
from poolgrad.functional._indices import (
    gather_indices,
    max_unpool1d,
    max_unpool2d,
    max_unpool3d,
    scatter_indices,
)
from poolgrad.functional._interpolate import interpolate
from poolgrad.functional._ranks import (
    median_pool1d,
    median_pool2d,
    median_pool3d,
    quantile_pool1d,
    quantile_pool2d,
    quantile_pool3d,
)
from poolgrad.functional._reduce import reduce_window, select_and_scatter
from poolgrad.functional._regions import deform_conv2d, roi_align, roi_pool
from poolgrad.functional._resize import (
    interpolate_argmax,
    interpolate_cross_entropy,
    interpolate_threshold,
)
from poolgrad.functional._segments import linear_max_pool, masked_pool, segment_pool
from poolgrad.functional._weighted import gaussian_blur, local_moments, weighted_pool

__all__ = [
    "adaptive_avg_pool1d",
    "adaptive_avg_pool2d",
    "adaptive_avg_pool3d",
    "adaptive_max_pool1d",
    "adaptive_max_pool2d",
    "adaptive_max_pool3d",
    "avg_pool1d",
    "avg_pool2d",
    "avg_pool3d",
    "blur_pool1d",
    "blur_pool2d",
    "blur_pool3d",
    "deform_conv2d",
    "fractional_max_pool2d",
    "fractional_max_pool3d",
    "gather_indices",
    "gaussian_blur",
    "interpolate",
    "interpolate_argmax",
    "interpolate_cross_entropy",
    "interpolate_threshold",
    "linear_max_pool",
    "local_moments",
    "lp_pool1d",
    "lp_pool2d",
    "lp_pool3d",
    "masked_pool",
    "max_pool1d",
    "max_pool2d",
    "max_pool3d",
    "max_unpool1d",
    "max_unpool2d",
    "max_unpool3d",
    "median_pool1d",
    "median_pool2d",
    "median_pool3d",
    "min_pool1d",
    "min_pool2d",
    "min_pool3d",
    "quantile_pool1d",
    "quantile_pool2d",
    "quantile_pool3d",
    "reduce_window",
    "roi_align",
    "roi_pool",
    "scatter_indices",
    "segment_pool",
    "select_and_scatter",
    "sum_pool1d",
    "sum_pool2d",
    "sum_pool3d",
    "weighted_pool",
]

# Pickles and fx graphs refer to a function by its module, which must be the public one.
for _name in __all__:
    globals()[_name].__module__ = __name__

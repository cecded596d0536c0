#include "families/resize/resize.h"

namespace poolgrad::cuda {
namespace {

constexpr Row kRows[] = {
    kResizeArgmax.row("resize_argmax.columns"),
    kResizeArgmax.row("resize_argmax.any"),
    kResizeThreshold.row("resize_threshold.separable"),
    kResizeThreshold.row("resize_threshold.any"),
    kResizeLoss.row("resize_loss.columns"),
    kResizeLoss.row("resize_loss.any"),
    kResizeLossBackward.row("resize_loss_backward.columns"),
    kResizeLossBackward.row("resize_loss_backward.any"),
};
[[maybe_unused]] const bool offered = offer(kRows);

}  // namespace
}  // namespace poolgrad::cuda

#include "families/resize/binary.h"

namespace poolgrad::cuda {
namespace {

constexpr Row kRows[] = {
    kResizeArgmax.row("resize_argmax.columns"),
    kResizeArgmax.row("resize_argmax.any"),
    kResizeThreshold.row("resize_threshold.separable"),
    kResizeThreshold.row("resize_threshold.any"),
    kResizeBinary.row("resize_binary.separable"),
    kResizeBinary.row("resize_binary.any"),
    kResizeLoss.row("resize_loss.columns"),
    kResizeLoss.row("resize_loss.any"),
    kResizeLossBackward.row("resize_loss_backward.columns"),
    kResizeLossBackward.row("resize_loss_backward.any"),
};
[[maybe_unused]] const bool offered = offer(kRows);

}  // namespace
}  // namespace poolgrad::cuda

#include "families/resize/binary.h"

namespace poolgrad::cpu {
namespace {

constexpr Row kRows[] = {
    kResizeArgmax.row("resize_argmax.rows"),
    kResizeArgmax.row("resize_argmax.reference"),
    kResizeThreshold.row("resize_threshold.rows"),
    kResizeThreshold.row("resize_threshold.reference"),
    kResizeBinary.row("resize_binary.rows"),
    kResizeBinary.row("resize_binary.reference"),
    kResizeLoss.row("resize_loss.rows"),
    kResizeLoss.row("resize_loss.reference"),
    kResizeLossBackward.row("resize_loss_backward.tiles"),
    kResizeLossBackward.row("resize_loss_backward.reference"),
};
[[maybe_unused]] const bool offered = offer(kRows);

}  // namespace
}  // namespace poolgrad::cpu

#include "families/constants/constants.h"

namespace poolgrad::cuda {
namespace {

constexpr Row kRows[] = {kConstant.row("constant.any")};
[[maybe_unused]] const bool offered = offer(kRows);

}  // namespace
}  // namespace poolgrad::cuda

#include "families/constants/constants.h"

namespace poolgrad::cpu {
namespace {

constexpr Row kRows[] = {kConstant.row("constant.reference")};
[[maybe_unused]] const bool offered = offer(kRows);

}  // namespace
}  // namespace poolgrad::cpu

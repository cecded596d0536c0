#include "families/relu/relu.h"

namespace poolgrad::cpu {
namespace {

constexpr Row kRows[] = {
    kReluPack.row("relu_pack.words"),
    kReluPack.row("relu_pack.reference"),
    kReluUnpack.row("relu_unpack.words"),
    kReluUnpack.row("relu_unpack.reference"),
};
[[maybe_unused]] const bool offered = offer(kRows);

}  // namespace
}  // namespace poolgrad::cpu

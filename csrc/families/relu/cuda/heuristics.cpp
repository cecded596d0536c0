#include "families/relu/relu.h"

namespace poolgrad::cuda {
namespace {

constexpr Row kRows[] = {
    kReluPack.row("relu_pack.words"),
    kReluPack.row("relu_pack.any"),
    kReluUnpack.row("relu_unpack.words"),
    kReluUnpack.row("relu_unpack.any"),
};
[[maybe_unused]] const bool offered = offer(kRows);

}  // namespace
}  // namespace poolgrad::cuda

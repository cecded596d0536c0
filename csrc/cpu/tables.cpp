#include "cpu/tables.h"

#ifdef __x86_64__
#include <cpuid.h>
#endif

namespace poolgrad::cpu {
namespace {

bool is_built(const std::string& target) {
  const std::vector<Variant>& variants = offers().variants;
  return std::any_of(variants.begin(), variants.end(),
                     [&](const Variant& v) { return v.target == target; });
}

std::vector<Table> make_tables() {
  const Target reference{"", 1};
  std::vector<Table> best_first;
#ifdef __x86_64__
  __builtin_cpu_init();
  unsigned eax, ebx, ecx, edx;  // Older versions of clang have no name for F16C.
  const bool f16c = __get_cpuid(1, &eax, &ebx, &ecx, &edx) && (ecx & bit_F16C);
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && f16c && is_built("avx2")) {
    const Target avx512{"avx512", 16}, avx2{"avx2", 8};
    if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
        __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl") &&
        is_built("avx512")) {
      best_first.push_back({"avx512", {avx512, avx2, reference}});
    }
    best_first.push_back({"avx2", {avx2, reference}});
  }
#endif
  if (is_built("baseline")) best_first.push_back({"baseline", {{"baseline", 4}, reference}});
  if (best_first.empty()) best_first.push_back({"reference", {reference}});
  return best_first;
}

}  // namespace

const std::vector<Table>& tables() {
  static const std::vector<Table> all = make_tables();
  return all;
}

}  // namespace poolgrad::cpu

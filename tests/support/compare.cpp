// The kernels that the processor would get, against the reference, with no torch: so that they
// can be run under qemu.
#include <cstdio>
#include <cstring>
#include <map>
#include <random>
#include <vector>

#include "cpu/tables.h"
#include "families/pools/pools.h"

namespace poolgrad {
namespace {

class TwoThreads final : public Services {
  int threads() const override { return 2; }
  int device() const override { return -1; }
  void* allocate(size_t) override { return nullptr; }
  Sorted sort_planes(const int64_t*, Index, Index, Index) override { return {}; }
};

std::mt19937 rng;
std::map<std::string, int> reached;

void run(const Request& request, const std::string& forced) {
  const auto attempt = [&](const Table::Entry& entry) {
    return entry.kernel.run(request.call, request.buffers);
  };
  ++reached[cpu::tables().front().serve(request, {forced, {}}, attempt).label];
}

// Whether every kernel of an op gives what the reference does, wherever it is forced.
template <typename OwnCall, typename T, typename Alike>
bool all_agree(const Op<OwnCall>& op, const OwnCall& call, const std::vector<T>& source,
               std::vector<uint8_t>& code, Index results, const Alike& alike) {
  std::vector<T> expected(results);
  run(op.request(call,
                 {source.data(), code.data(), expected.data(), call.coded ? code.data() : nullptr}),
      std::string(op.name()) + ".reference");
  for (const Table::Entry& entry : cpu::tables().front().entries_of(op.name())) {
    if (!entry.kernel.supports(call)) continue;
    std::vector<T> got(results);
    std::vector<uint8_t> got_code(code.size());
    run(op.request(
            call, {source.data(), code.data(), got.data(), call.coded ? got_code.data() : nullptr}),
        entry.kernel.name);
    if (!std::equal(got.begin(), got.end(), expected.begin(), alike) ||
        (call.coded && got_code != code)) {
      std::printf("%s differs from the reference\n", entry.label.c_str());
      return false;
    }
  }
  return true;
}

Index pick(std::initializer_list<Index> choices) { return choices.begin()[rng() % choices.size()]; }

Axis random_axis(Index longest, Index kernel, Index stride) {
  Axis a{0, 0, kernel, stride, pick({1, 1, 1, 1, 2})};
  a.low = a.high = pick({0, a.reach() / 2});
  a.input = a.reach() + 1 + rng() % longest;
  a.output = (a.input + 2 * a.low - a.reach() - 1) / stride + 1;
  return a;
}

template <typename T>
std::vector<T> random_values(Index count, bool special) {
  std::vector<T> values(count);
  for (T& value : values) {
    const float specials[] = {NAN, INFINITY, -INFINITY, -0.f, 1e-6f};
    const bool rare = special && !std::is_integral_v<T> && rng() % 8 == 0;
    const float number = rare ? specials[rng() % 5] : float(int(rng() % 41) - 20) / 7;
    value = narrow<T>(static_cast<Wide<T>>(number));
  }
  return values;
}

template <typename T>
bool selects_alike(Call call, Index inputs, Index outputs) {
  const auto same = [](T a, T b) {
    return (widen(a) != widen(a) && widen(b) != widen(b)) || std::memcmp(&a, &b, sizeof a) == 0;
  };
  const std::vector<T> x = random_values<T>(inputs, rng() % 2);
  std::vector<uint8_t> code(outputs);
  call.minimum = rng() % 3 == 0;
  bool agree = all_agree(kSelect, call, x, code, outputs, same);
  call.coded = true;
  agree &= all_agree(kSelect, call, x, code, outputs, same);
  call.coded = false;
  agree &= all_agree(kScatter, call, random_values<T>(outputs, true), code, inputs, same);
  return agree && all_agree(kGather, call, x, code, outputs, same);
}

template <typename T>
bool resamples_alike(const Call& plain, Index inputs, Index outputs) {
  const Filter filters[] = {Filter::kMean,    Filter::kMean,   Filter::kMeanPadded,
                            Filter::kNearest, Filter::kLinear, Filter::kCubic};
  const Geometry& g = plain.geometry;
  const int rank = g.input_cells() == g.w.input && g.output_cells() == g.w.output ? 1 : 3;
  const ResampleCall call{plain, {filters[rng() % 6], {}, false, rng() % 2 == 0, rank}};
  if (call.settings.transposed) std::swap(inputs, outputs);
  std::vector<uint8_t> no_code;
  return all_agree(kResample, call, random_values<T>(inputs, false), no_code, outputs,
                   [](T a, T b) {
                     return std::abs(widen(a) - widen(b)) <=
                            (kIsHalf<T> ? 1e-2 : 1e-4) * (1 + std::abs(widen(b)));
                   });
}

bool one_case() {
  const Index kernel = pick({2, 2, 3, 3, 3, 4, 5, 7, 9}), stride = pick({1, 2, 2, kernel});
  Geometry g{
      pick({1, 2, 5, 19}), pick({1, 1, 1, 3, 4, 19}), {}, {}, random_axis(60, kernel, stride)};
  if (rng() % 4) g.h = random_axis(9, kernel, stride);
  if (rng() % 4 == 0 && kernel < 5) g.d = random_axis(3, kernel, stride);
  if (rng() % 16 == 0) g.d = g.h = {}, g.w = {g.w.input, 1, g.w.input};
  TwoThreads services;
  const Dtype dtypes[] = {Dtype::kFloat32, Dtype::kFloat16, Dtype::kBFloat16, Dtype::kUInt8,
                          Dtype::kFloat64};
  const Call call{g, dtypes[rng() % 5], CodeType::kByte, services};
  const Index inputs = g.outer * g.inner * g.input_cells(),
              outputs = g.outer * g.inner * g.output_cells();
  return with_element(call.dtype, [&](auto element) {
    using T = decltype(element);
    return selects_alike<T>(call, inputs, outputs) &&
           (std::is_integral_v<T> || resamples_alike<T>(call, inputs, outputs));
  });
}

}  // namespace
}  // namespace poolgrad

int main() {
  using namespace poolgrad;
  constexpr int kCases = 600;
  int failed = 0;
  for (int i = 0; i < kCases; ++i) failed += !one_case();
  const Table& table = cpu::tables().front();
  for (const auto op : {kSelect.name(), kScatter.name(), kGather.name(), kResample.name()}) {
    for (const Table::Entry& entry : table.entries_of(op)) {
      if (!reached.count(entry.label)) ++failed, std::printf("%s never ran\n", entry.label.c_str());
    }
  }
  std::printf("%s: %d passed, %d failed\n", table.name, kCases - failed, failed);
  return failed != 0;
}

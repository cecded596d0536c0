// RoIAlign by lists of taps. A thread takes eight channels of a bin.
#include "families/regions/cuda/boxes.h"
#include "families/regions/cuda/lists.h"

namespace poolgrad::cuda::regions {
namespace {

// A thread takes a row or a column of a box's bins.
struct ListCells {
  Regions r;
  const float* boxes;
  Lists lists;

  POOLGRAD_DEVICE void operator()(Item<int32_t> item) const {
    const Region<float> box = checked_region(r, boxes + 5 * item.slice);
    const bool down = item.channel < r.bins_down;
    const int32_t bin = down ? item.channel : item.channel - r.bins_down;
    Tap* const list = down ? lists.row(item.slice, bin) : lists.column(item.slice, bin);
    const BoxAxis<float> axis = down ? box.h : box.w;
    const Tap* const end = axis.merge_samples(bin, list + 1);
    const uint32_t origin = down ? box.image * r.maps.item : 0;
    const uint32_t step = (down ? r.width : 1) * r.maps.cell;
    POOLGRAD_NO_UNROLL
    for (Tap* tap = list + 1; tap < end; ++tap) tap->offset = origin + tap->offset * step;
    write(list, Tap{uint32_t(end - list - 1), 0});
  }
};

template <typename T, int kPack>
struct BlendBins {
  static constexpr int kRegisters = 64;

  Regions r;
  Lists lists;
  Deal<kPack> deal;
  const T* maps;
  T* result;

  POOLGRAD_DEVICE void operator()(Item<int32_t> item) const {
    const int32_t thread = item.at.d + item.channel;
    const uint32_t box = item.slice, bin = item.at.h * r.bins_across + item.at.w;
    Blend<T, kPack> blend(deal, thread, maps, r.maps.channel);
    blend.add(lists.row(box, item.at.h), lists.column(box, item.at.w));
    blend.save(deal, thread, result, r.bins.of(box, 0, bin), r.bins.channel);
  }
};

template <int kPack, typename T>
void blend_bins(const RegionsCall& call, const Lists& lists, const T* maps, T* result) {
  const Regions& r = call.settings;
  const Deal<kPack> deal(r.channels);
  const Index inner = r.channels_last ? deal.threads : 1;
  launch(Machine(call.services), r.boxes,
         Grid<int32_t>({deal.threads / inner, r.bins_down, r.bins_across}, inner),
         BlendBins<T, kPack>{r, lists, deal, maps, result});
}

bool supports(const RegionsCall& call) {
  return call.has_floats() && fits_32_bits(call.settings, lists_of_bins(call.settings));
}

bool align(const RegionsCall& call, const BoxBuffers& b) {
  const Regions& r = call.settings;
  const Lists lists(call, lists_of_bins(r));
  launch(Machine(call.services), r.boxes, Grid<int32_t>({1, 1, 1}, r.bins_down + r.bins_across),
         ListCells{r, static_cast<const float*>(b.boxes), lists});
  return with_floats(call, b, [&](auto* maps, auto* result) {
    using T = std::decay_t<decltype(*result)>;
    r.channels_last&& has_whole_packs<T>(r.channels, maps, result)
        ? blend_bins<kPerPack<T>>(call, lists, maps, result)
        : blend_bins<1>(call, lists, maps, result);
    return true;
  });
}

constexpr Kernel kKernels[] = {kRoiAlign.kernel<supports, align>("roi_align.lists")};
[[maybe_unused]] const bool offered = offer(kKernels, "cuda");

}  // namespace
}  // namespace poolgrad::cuda::regions

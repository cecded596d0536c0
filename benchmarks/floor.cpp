// The memory floor: moves the bytes that a pool must move, and does nothing else.
#include <omp.h>
#include <sys/mman.h>

#include <cstdint>
#include <cstring>

namespace {

using Line = uint64_t __attribute__((vector_size(__BIGGEST_ALIGNMENT__)));

struct Buffer {
  char* data;
  int64_t bytes;
};

// The same advice that poolgrad gives for its results.
void advise_huge_pages([[maybe_unused]] Buffer buffer) {
#ifdef MADV_HUGEPAGE
  constexpr uintptr_t kPage = 2 << 20;
  if (static_cast<uintptr_t>(buffer.bytes) < 2 * kPage) return;
  const uintptr_t begin = (reinterpret_cast<uintptr_t>(buffer.data) + kPage - 1) & -kPage;
  const uintptr_t end = reinterpret_cast<uintptr_t>(buffer.data + buffer.bytes) & -kPage;
  madvise(reinterpret_cast<void*>(begin), end - begin, MADV_HUGEPAGE);
#endif
}

}  // namespace

// Reads the first `reads` buffers and writes the rest, all advancing in step. Unless `ahead` is 0,
// it prefetches that many bytes on.
extern "C" uint64_t move_bytes(const Buffer* buffers, int reads, int count, int threads,
                               int ahead) {
  int64_t longest = 0;
  for (int b = 0; b < count; ++b) {
    if (b >= reads) advise_huge_pages(buffers[b]);
    if (buffers[b].bytes > longest) longest = buffers[b].bytes;
  }
  const int64_t steps = longest / 2048 + 1;
  uint64_t checksum = 0;
#pragma omp parallel num_threads(threads) reduction(^ : checksum)
  {
    double lines_per_step[4];
    for (int b = 0; b < count; ++b)
      lines_per_step[b] = buffers[b].bytes / sizeof(Line) / 1.0 / steps;
    Line seen{};
#pragma omp for schedule(static)
    for (int64_t step = 0; step < steps; ++step) {
      for (int b = 0; b < count; ++b) {
        char* at = buffers[b].data + int64_t(step * lines_per_step[b]) * sizeof(Line);
        char* const end = buffers[b].data + int64_t((step + 1) * lines_per_step[b]) * sizeof(Line);
        for (char* line = at; ahead && line < end; line += 64)
          __builtin_prefetch(line + ahead, 0, 2);
        if (b >= reads) {
          for (; at < end; at += sizeof(Line)) std::memcpy(at, &seen, sizeof(Line));
          continue;
        }
#pragma GCC unroll 4
        for (Line line; at < end; at += sizeof(Line)) {
          std::memcpy(&line, at, sizeof(Line));
          seen ^= line;
        }
      }
    }
    for (size_t i = 0; i < sizeof(Line) / sizeof(uint64_t); ++i) checksum ^= seen[i];
  }
  return checksum;
}

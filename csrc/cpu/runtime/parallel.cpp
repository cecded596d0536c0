#include "cpu/runtime/parallel.h"

#include <atomic>
#include <chrono>
#include <exception>
#include <thread>
#include <vector>

#include "cpu/runtime/interrupts.h"

#ifdef _OPENMP
#include <omp.h>
#endif

namespace poolgrad::cpu {
namespace {

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

// Large calls are cut into more shares than threads, so that a slowed core holds up no other. A
// share of this many elements still pays for its set-up, and spans several huge pages.
[[maybe_unused]] constexpr Index kShare = 1 << 20;

// The slowest kernels do this much work in a fraction of a second.
constexpr double kBriefWork = 1 << 23;

// In elements.
double work_of(const Call& call) {
  const Geometry& g = call.geometry;
  const double taps = double(g.d.kernel) * double(g.h.kernel) * double(g.w.kernel);
  const double reads = call.reads_every_tap ? double(g.outer * g.inner * g.output_cells()) : 0;
  return greater(double(elements_of(call)), reads * taps / 16);
}

// Runs a body on shares of a call's tasks. One that may take long goes in several runs, each as
// long as the speed of the last allows, so that few set-ups are repeated.
class Runner {
 public:
  Runner(const Call& call, Index tasks, const void* body, void (*run)(const void*, Range))
      : body_(body), run_(run), length_(double(tasks) * kBriefWork / greater(work_of(call), 1.0)) {}

  void operator()(Range share) {
    constexpr double kSeconds = 0.1, kMostGrowth = 16;
    heed_interrupts();
    while (double(share.size()) > greater(2 * length_, 1.0)) {
      const Index count = greater<Index>(Index(length_), 1);
      const Clock::time_point start = Clock::now();
      run_(body_, {share.begin, share.begin + count});
      const double seconds = Seconds(Clock::now() - start).count();
      length_ = double(count) * kSeconds / greater(seconds, kSeconds / kMostGrowth);
      share.begin += count;
      heed_interrupts();
    }
    run_(body_, share);
  }

 private:
  const void* body_;
  void (*run_)(const void*, Range);
  double length_;  // of the next run, in tasks
};

#ifdef _OPENMP
// Only the calling thread learns of an interrupt, so in a long call it must not be shut in OpenMP's
// barrier.
void await(const std::atomic<Index>& unfinished, Clock::time_point start) {
  if (Clock::now() - start < std::chrono::milliseconds(20)) return;
  while (unfinished > 0) {
    heed_interrupts();
    std::this_thread::sleep_for(std::chrono::microseconds(100));
  }
}

// An exception must not leave an OpenMP region, so the first is carried out of it.
void run_on_threads(const Call& call, Index tasks, Index threads, Runner runner) {
  const Index rounds = clamped<Index>(elements_of(call) / kShare / threads, 1, 16);
  const Index shares = lesser(threads * rounds, tasks);
  std::vector<std::atomic<bool>> taken(shares);
  std::atomic<Index> unfinished{shares};
  std::atomic<bool> failed{false};
  std::exception_ptr error;
  const Clock::time_point start = Clock::now();
  // The team always has torch's size, since a smaller one would make the runtime end threads.
  // Left unsaid, the size would ignore set_num_threads in a new Python thread.
#pragma omp parallel num_threads(call.services.threads()) firstprivate(runner)
  try {
    const Abandonable abandonable(failed);
    // A thread goes through its own run of shares, which it may still have in its cache, and where
    // it meets no other at a fresh huge page. Then it helps the others, from the ends of theirs.
    const Index me = omp_get_thread_num();
    const Index first = me * shares / threads, own = (me + 1) * shares / threads - first;
    for (Index i = 0; me < threads && i < shares; ++i) {
      const Index s = i < own ? first + i : (first + shares - 1 - (i - own)) % shares;
      if (!taken[s] && !taken[s].exchange(true)) runner(part_of(tasks, shares, s)), --unfinished;
    }
    if (me == 0) await(unfinished, start);
  } catch (...) {
    if (!failed.exchange(true)) error = std::current_exception();
  }
  if (error) std::rethrow_exception(error);
}
#endif

}  // namespace

void run_in_shares(const Call& call, Index tasks, const void* body,
                   void (*run)(const void*, Range)) {
  Runner runner(call, tasks, body, run);
#ifdef _OPENMP
  if (const Index threads = lesser<Index>(threads_for(call), tasks); threads > 1) {
    return run_on_threads(call, tasks, threads, runner);
  }
#endif
  runner({0, tasks});
}

}  // namespace poolgrad::cpu

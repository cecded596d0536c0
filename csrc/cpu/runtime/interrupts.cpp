#include "cpu/runtime/interrupts.h"

#include <chrono>
#include <utility>

namespace poolgrad::cpu {
namespace {

using Clock = std::chrono::steady_clock;

// A check may have to wait some milliseconds for Python's lock.
constexpr std::chrono::milliseconds kBetweenChecks{200};

void (*interrupt_check)() = nullptr;

struct ThreadState {
  int calls = 0;
  Clock::time_point checked;
  const std::atomic<bool>* abandoned = nullptr;
};
thread_local ThreadState state;

}  // namespace

void set_interrupt_check(void (*check)()) { interrupt_check = check; }

void heed_interrupts() {
  ThreadState& own = state;
  if (own.abandoned && *own.abandoned) throw Abandonable::Abandoned{};
  if (own.calls == 0 || !interrupt_check || Clock::now() - own.checked < kBetweenChecks) return;
  own.checked = Clock::now();  // First, since a signal's handler may call an op.
  interrupt_check();
}

Interruptible::Interruptible() {
  if (state.calls++ == 0) state.checked = Clock::now();
}

Interruptible::~Interruptible() { --state.calls; }

Abandonable::Abandonable(const std::atomic<bool>& flag)
    : outer_(std::exchange(state.abandoned, &flag)) {}

Abandonable::~Abandonable() { state.abandoned = outer_; }

}  // namespace poolgrad::cpu

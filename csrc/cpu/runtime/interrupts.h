// Lets Ctrl-C end a long call. `parallel` looks for it between runs of tasks. A kernel whose single
// task can take long also calls heed_interrupts() itself, at least every tenth of a second.
#pragma once

#include <atomic>

namespace poolgrad::cpu {

// `check` throws if the program wants the call to end. It is called on the thread that made the
// call, a few times a second, and never by a call that is over sooner.
void set_interrupt_check(void (*check)());

// Throws if the call is to end, on any of its threads. It costs a look at the clock.
void heed_interrupts();

// Marks the work of one op on its calling thread. Of nested ones, the outermost counts.
class Interruptible {
 public:
  Interruptible();
  Interruptible(const Interruptible&) = delete;
  ~Interruptible();
};

// While this lasts, heed_interrupts() on its thread throws Abandoned once the flag is set.
class Abandonable {
 public:
  struct Abandoned {};

  explicit Abandonable(const std::atomic<bool>& flag);
  Abandonable(const Abandonable&) = delete;
  ~Abandonable();

 private:
  const std::atomic<bool>* outer_;
};

}  // namespace poolgrad::cpu

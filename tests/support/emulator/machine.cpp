#include <cxxabi.h>
#include <ucontext.h>

#include <algorithm>
#include <cstring>
#include <iomanip>
#include <memory>
#include <mutex>
#include <sstream>
#include <stdexcept>
#include <string>
#include <vector>

#include "machine.h"
#include "traffic.h"

namespace poolgrad::cuda {

Settings settings;

namespace {

constexpr int kMostThreads = 256, kStackBytes = 64 << 10;

struct Fiber {
  enum State { kReady, kAtShuffle, kAtBarrier, kDone };

  ucontext_t context;
  std::unique_ptr<char[]> stack;
  State state;
  int line, mask;
  uint32_t offered, received;
  std::vector<std::pair<void*, const void*>> copies;
};

std::mutex one_launch_at_a_time;
const Launch* launch;
Thread current;
std::vector<char> shared;  // exactly as long as asked for, so that ASan guards its end
Fiber fibers[kMostThreads];
ucontext_t scheduler;
Traffic traffic;
std::string failure, journal;

// No exception may leave a fiber, so the launch goes on, and throws at its end.
void fail(const std::string& reason) {
  if (failure.empty()) failure = reason;
}

void note(const void* instruction, const void* p, size_t bytes) {
  const uintptr_t address = reinterpret_cast<uintptr_t>(p);
  if (address % bytes) return fail("a misaligned access of " + std::to_string(bytes) + " bytes");
  if (settings.counting) traffic.note(current.id, instruction, address, bytes);
}

uint32_t wait(Fiber::State state, int line, uint32_t offered, int mask) {
  if (!launch->cooperates) return fail("a thread waits in a kernel that does not cooperate"), 0;
  Fiber& me = fibers[current.id];
  me.state = state, me.line = line, me.offered = offered, me.mask = mask;
  swapcontext(&me.context, &scheduler);
  return me.received;
}

// A fiber serves the same thread of every block.
void serve() {
  for (;;) {
    launch->run(current);
    if (!fibers[current.id].copies.empty()) fail("a copy is never awaited");
    wait(Fiber::kDone, 0, 0, 0);
  }
}

void start(Fiber& fiber) {
  if (!fiber.stack) {
    fiber.stack.reset(new char[kStackBytes]);
    getcontext(&fiber.context);
    fiber.context.uc_stack = {fiber.stack.get(), 0, kStackBytes};
    makecontext(&fiber.context, serve, 0);
    fiber.context.uc_stack = {};  // Or ASan would clear this stack's shadow at every switch.
  }
  fiber.state = Fiber::kReady, fiber.copies.clear();
}

Index nth(Index i, Index count) { return settings.reverse ? count - 1 - i : i; }

bool all_at(Fiber::State state, const Fiber* group, int count) {
  return std::all_of(group, group + count, [&](const Fiber& fiber) {
    return fiber.state == state && fiber.line == group->line;
  });
}

// A warp gets as far ahead of the others as it can, so that a missing barrier shows.
void run_warp(int first) {
  Fiber* const lanes = fibers + first;
  for (;;) {
    for (int i = 0; i < 32; ++i) {
      current.id = first + nth(i, 32);
      swapcontext(&scheduler, &fibers[current.id].context);
    }
    if (!all_at(Fiber::kAtShuffle, lanes, 32)) return;
    for (int i = 0; i < 32; ++i) lanes[i].received = lanes[i ^ lanes[i].mask].offered;
  }
}

void run_fibers() {
  const int count = launch->threads;
  std::fill(shared.begin(), shared.end(), kPoison);
  std::for_each(fibers, fibers + count, start);
  for (;;) {
    for (int i = 0; i < count / 32; ++i) run_warp(32 * nth(i, count / 32));
    if (!all_at(Fiber::kAtBarrier, fibers, count)) break;
    traffic.settle();
    const bool any = std::any_of(fibers, fibers + count, [](Fiber& f) { return f.offered; });
    for (int i = 0; i < count; ++i) fibers[i].received = any;
  }
  for (int i = 0; i < count; ++i) {
    if (fibers[i].state == Fiber::kDone) continue;
    const char* const what = fibers[i].state == Fiber::kAtBarrier ? "barrier" : "shuffle";
    fail("not all threads reach the " + (what + (" on line " + std::to_string(fibers[i].line))));
    (void)fibers[i].stack.release();  // It is abandoned halfway, with ASan's marks on it.
  }
}

std::string name_of(const std::type_info& type) {
  const std::unique_ptr<char, void (*)(void*)> name(
      abi::__cxa_demangle(type.name(), nullptr, nullptr, nullptr), std::free);
  return name.get();
}

}  // namespace

void emulate(const Launch& wanted) {
  const std::lock_guard<std::mutex> lock(one_launch_at_a_time);
  if (wanted.blocks < 1 || wanted.blocks > INT32_MAX || wanted.shared_bytes > 48 << 10 ||
      wanted.threads > kMostThreads || wanted.threads % 32) {
    throw std::runtime_error("poolgrad: an invalid launch of " + name_of(wanted.kernel));
  }
  launch = &wanted, traffic = {}, failure.clear();
  shared = std::vector<char>(wanted.shared_bytes);
  for (Index b = 0; b < wanted.blocks && failure.empty(); ++b) {
    current.block = nth(b, wanted.blocks);
    if (wanted.cooperates) run_fibers();
    for (int i = 0; !wanted.cooperates && i < wanted.threads; ++i) {
      current.id = nth(i, wanted.threads);
      wanted.run(current);
    }
    traffic.settle();
  }
  if (!failure.empty()) throw std::runtime_error("poolgrad: " + failure);
  journal += name_of(wanted.kernel) + "\t" + std::to_string(traffic.sectors) + "\t" +
             std::to_string(traffic.bytes) + "\n";
}

void access(const void* p, size_t bytes) { note(__builtin_return_address(0), p, bytes); }

char* shared_memory() { return shared.data(); }

void copy_async(void* to, const void* from) {
  note(__builtin_return_address(0), from, 16);
  if (reinterpret_cast<uintptr_t>(to) % 16) fail("a misaligned copy to shared memory");
  fibers[current.id].copies.emplace_back(to, from);
}

void await_copies() {
  for (const auto& [to, from] : fibers[current.id].copies) std::memcpy(to, from, 16);
  fibers[current.id].copies.clear();
}

bool any_in_block(bool condition, int line) { return wait(Fiber::kAtBarrier, line, condition, 0); }

uint32_t shuffle_bits(uint32_t bits, int mask, int line) {
  return wait(Fiber::kAtShuffle, line, bits, mask);
}

void refuse_value(const char* rule, double got) {
  std::ostringstream message;
  message << rule << "; got " << std::setprecision(17) << got;
  fail(message.str());
}

#pragma GCC visibility push(default)
extern "C" {

void configure(bool reverse, bool wide, bool counting) { settings = {reverse, wide, counting}; }

// A line for each launch since the last call: its kernel, and the sectors and bytes if counted.
const char* take_journal() {
  static std::string taken;
  taken = std::exchange(journal, {});
  return taken.c_str();
}
}
#pragma GCC visibility pop

}  // namespace poolgrad::cuda

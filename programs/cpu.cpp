// What differs between CPUs: `cpu`, or `cpu trap`.
#include <csignal>
#include <unistd.h>

struct Triple { double x, y, z; };
struct Pair { float x, y; };
typedef float Vector __attribute__((vector_size(16)));

Triple makeTriple() { return {1.5, 2.5, 3.5}; }
Pair makePair() { return {0.5f, 4}; }
long double makeLong() { return 2.25L; }
Vector makeVector() { return Vector{1, 2, 3, 4}; }

int counter;

void increment() {
#ifdef __aarch64__
  register int *address asm("x9") = &counter;
  asm volatile("1: ldxr w10, [%0]" ::"r"(address) : "x10");  // EXCLUSIVE_LOAD
  asm volatile("add w10, w10, 1" ::: "x10");  // EXCLUSIVE_ADD
  asm volatile("stxr w11, w10, [%0]; cbnz w11, 1b" ::"r"(address) : "x11", "memory");
#else
  __sync_fetch_and_add(&counter, 1);
#endif
}  // INCREMENTED

int main(int argc, char **) {
  if (argc > 1) __builtin_trap();  // OWN_TRAP
  makeTriple(), makePair(), makeLong(), makeVector();
  for (int round = 0; round < 3; round++) increment();
  getppid();  // SYSTEM_CALL
  return counter - 3;
}

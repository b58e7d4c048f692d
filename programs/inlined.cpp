// Built with -O2: inlined calls, a tail call, and variables in registers.
#include <cstdio>
volatile int sink;

__attribute__((noinline)) int leaf(int seed, double scale) {
  sink = seed * scale;  // IN_LEAF
  return seed + 1;
}

static inline int inner(int depth) {
  sink = depth;  // INNER_FIRST
  int got = leaf(depth + 1, 1.5);  // INNER_CALL
  sink = got;
  return got + depth;
}

static inline int outer(int start) {
  sink = start;  // OUTER_FIRST
  int got = inner(start * 2);  // OUTER_CALL
  sink = got;  // OUTER_AFTER
  return got;
}

__attribute__((noinline)) int forward(int value) {
  sink = value;
  return leaf(value, 2.5);  // TAIL_CALL
}

int main(int argc, char **) {
  sink = 0;  // MAIN_FIRST
  int got = outer(argc + 4);  // MAIN_CALL
  sink = forward(got);  // MAIN_FORWARD
  printf("got %d\n", got);  // MAIN_PRINT
}

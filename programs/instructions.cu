// Runs each instruction of instruction_list.h on every combination of some edge values, and
// prints a digest of its results. `instructions FILE` also saves the results themselves.
#include "check.h"
#include <cstring>
#include <vector>

typedef unsigned long long u64;
// Words, long words, singles, doubles, halves, bfloat16s, and singles for approximate functions.
enum Values { I, L, S, D, H, B, A, KINDS };
const int CASES = 32 * 32 * 8;

__constant__ u64 edges[KINDS][32] = {
    {0, 0xffffffff, 2, 3, 7, 8, 15, 16, 31, 1, 32, 33, 63, 64, 127, 128, 255, 0x7fff, 0x8000, 0xffff, 0x10000, 0x7fffff, 0x800000,
     0x1000001, 0x7fffffff, 0x80000000, 0x80000001, 0xfffffffe, 0xffff8000, 0x12345678, 0x9abcdef5, 0xdeadbeef},
    {0, ~0ull, 2, 3, 7, 31, 32, 33, 63, 1, 64, 65, 255, 0x8000, 0x7fffffff, 0x80000000, 0xffffffff, 1ull << 32, (1ull << 32) + 1,
     (1ull << 53) + 1, (1ull << 62) + (1ull << 38), (1ull << 62) + (1ull << 38) + 1, ~0ull >> 1, 1ull << 63, (1ull << 63) + 1, ~1ull, ~0ull << 31,
     ~0ull << 32, 0x123456789abcdef0, 0xfedcba9876543211, 0xdeadbeef0badf00d, 1000000007},
    {0, 0x80000000, 1, 0x807fffff, 0x00800000, 0x3f800000, 0xbf800000, 0x3f000000, 0xbfc00000, 0x3f800001, 0x40200000, 0x3f7fffff, 0x3eaaaaab,
     0x40490fdb, 0xc2f6e979, 0x33800000, 0x477ff000, 0x4b800001, 0x7f7fffff, 0xff7fffff, 0x4f000000, 0xcf000001, 0x4f800000, 0x5f000000,
     0x7f800000, 0xff800000, 0x38801000, 0x7fc00000, 0xff800001, 0x437f8000, 0x1e3ce508, 0x3f808000},
    {0, 1ull << 63, 1, 0x800fffffffffffff, 0x0010000000000000, 0x3ff0000000000000, 0xbff0000000000000, 0x3fe0000000000000, 0xbff8000000000000,
     0x3ff0000000000001, 0x4004000000000000, 0x3fefffffffffffff, 0x3fd5555555555555, 0x400921fb54442d18, 0xc05edd2f1a9fbe77, 0x3ca0000000000000,
     0x40effe0000000000, 0x4340000000000001, 0x7fefffffffffffff, 0xffefffffffffffff, 0x41dfffffffe00000, 0xc1e0000000100000, 0x41f0000000000000,
     0x43e0000000000000, 0x7ff0000000000000, 0xfff0000000000000, 0x3800000010000000, 0x7ff8000000000000, 0xfff0000000000001, 0x47efffffffffffff,
     0x1e3ce508aabbccdd, 0x3ff0000010000000},
    {0x3c000000, 0x7e008000, 0x7c000001, 0x000183ff, 0xbc000400, 0x00003c00, 0x8000bc00, 0x35553800, 0x4248be00, 0x7bff3c01, 0x04004100, 0xfc003bff,
     0x38003555, 0xbe004248, 0x3c01d7b7, 0x41001000, 0x3bff6800, 0x83ff6801, 0xd7b77bff, 0x1000fbff, 0x68005bf8, 0x68015c00, 0xfbffd800, 0x5bf80200,
     0x5c007c00, 0xd800fc00, 0x02002e66, 0x2e667e00, 0x4500fc01, 0xfc014500, 0x1c001c00, 0xc700c700},
    {0x3f800000, 0x7fc08000, 0x7f800001, 0x0001807f, 0xbf800080, 0x00003f80, 0x8000bf80, 0x3eab3f00, 0x4049bfc0, 0x7f7f3f81, 0x00804020, 0xff803f7f,
     0x3f003eab, 0xbfc04049, 0x3f81c2f7, 0x40203b80, 0x3f7f4380, 0x807f4381, 0xc2f77f7f, 0x3b80ff7f, 0x4380477f, 0x43814780, 0xff7fc300, 0x477f0040,
     0x47807f80, 0xc300ff80, 0x00403dcd, 0x3dcd7fc0, 0x40a0ff81, 0xff8140a0, 0x1f801f80, 0xc0e0c0e0},
    {0, 0x80000000, 0x3f800000, 0xbf800000, 0x3f000000, 0x3e800000, 0x40000000, 0x3eaaaaab, 0x3f400000, 0x3fa00000, 0x40200000, 0xc0200000,
     0x3e4ccccd, 0xbf333333, 0x7f800000, 0xff800000, 0x7fc00000},
};

#define RUN(ptx, result)                                                                          \
  asm volatile("{ .reg .b64 a64, b64, c64, d64, slot; .reg .b32 a32, b32, c32, d32;\n"            \
               ".reg .b16 a16, b16, c16, d16; .reg .pred p, q;\n"                                 \
               "mov.b64 a64, %1; mov.b64 b64, %2; mov.b64 c64, %3; mov.b64 slot, %4;\n"           \
               "cvt.u32.u64 a32, a64; cvt.u32.u64 b32, b64; cvt.u32.u64 c32, c64;\n"              \
               "cvt.u16.u64 a16, a64; cvt.u16.u64 b16, b64; cvt.u16.u64 c16, c64;\n"              \
               "and.b32 d32, c32, 1; setp.ne.b32 q, d32, 0;\n"                                    \
               "mov.b64 d64, 0; mov.b32 d32, 0; mov.b16 d16, 0; mov.pred p, 0;\n" ptx ";\n"       \
               "cvt.u64.u32 a64, d32; cvt.u64.u16 b64, d16; selp.b64 c64, 0x100000000, 0, p;\n"   \
               "or.b64 d64, d64, a64; or.b64 d64, d64, b64; or.b64 %0, d64, c64; }"               \
               : "=l"(result) : "l"(a), "l"(b), "l"(c), "l"(out) : "memory");

__global__ void run(u64 *out) {
  out += blockIdx.x * 32 + threadIdx.x;
  int i = threadIdx.x, j = blockIdx.x % 32, k = blockIdx.x / 32 * 9 % 32;
#define X(values, ptx)                                                         \
  {                                                                            \
    u64 a = edges[values][i], b = edges[values][j], c = edges[values][k], d;   \
    RUN(ptx, d)                                                                \
    *out = d;                                                                  \
    out += CASES;                                                              \
  }
#include "instruction_list.h"
#undef X
}

const char *names[] = {
#define X(values, ptx) ptx,
#include "instruction_list.h"
};

int main(int argc, char **argv) {
  std::vector<u64> results(sizeof names / sizeof *names * CASES);
  u64 *out, *next = results.data();
  CHECK(cudaMalloc(&out, results.size() * 8));
  run<<<CASES / 32, 32>>>(out);
  CHECK(cudaMemcpy(next, out, results.size() * 8, cudaMemcpyDeviceToHost));
  for (const char *name : names) {
    // Which NaN a double-precision instruction gives is not specified.
    bool isDouble = strstr(name, "f64") && strstr(name, "d64") && !strstr(name, "s64.") && !strstr(name, "u64.");
    u64 digest = 0;
    for (u64 *end = next + CASES; next < end; next++) {
      if (isDouble && *next << 1 > 0x7ffull << 53) *next = ~0ull;
      digest = (digest ^ *next ^ digest >> 29) * 0x9e3779b97f4a7c15;
    }
    printf("%08llx %s\n", digest >> 32, name);
  }
  if (argc > 1) fwrite(results.data(), 8, results.size(), fopen(argv[1], "w"));
}

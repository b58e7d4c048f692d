// Variables of every type and address space in a kernel, each of which reaches the output, so
// that an assignment in the debugger shows. Built with few registers, to make some spill.
#include "check.h"
#include <cuda_bf16.h>
#include <cuda_fp16.h>

namespace geo {
struct Base { int tag; };
struct Derived : Base {
  short size;
  unsigned flags : 4;
  __device__ int sum(int extra) const {
    return tag + size + flags + extra;  // IN_METHOD
  }
};
__device__ int counter = 3;
}

enum Colour { Red, Green = -2 };
__managed__ int managed = 7;
__constant__ float scale = 0.5f;

__host__ __device__ __noinline__ double twice(double number) {
  return 2 * number;  // IN_TWICE
}

#define TEN(F, p) F(p##0) F(p##1) F(p##2) F(p##3) F(p##4) F(p##5) F(p##6) F(p##7) F(p##8) F(p##9)
#define MANY(F) TEN(F, 1) TEN(F, 2) TEN(F, 3)
#define DECLARE(n) int v##n = id + n;
#define ADD(n) + v##n

__global__ void spaces(double *out, geo::Derived shape, long long big, const int *pinned) {
  extern __shared__ float dynamic[];
  __shared__ int board[32];
  int id = threadIdx.x;
  MANY(DECLARE)
  __nv_bfloat16 brain = __float2bfloat16(1.5f);
  __half half = __float2half(0.25f);
  char letter = 'x';
  bool isOdd = id & 1;
  short small = -id;
  long long wide = big + id;
  Colour colour = Green;
  double doubled = twice(id);  // CALLS_TWICE
  int history[2] = {id, 100};
  int *inShared = &board[id];
  board[id] = id * id;
  dynamic[id] = id + 0.5f;
  __syncthreads();
  double total = shape.sum(managed) + geo::counter + scale + *pinned;  // READY
  total += (float)brain + (float)half + letter + isOdd + small + wide + colour + doubled;
  total += history[id & 1] + *inShared + dynamic[id] MANY(ADD);
  out[id] = total;
}

int main() {
  double *out, results[32];
  int *pinned;
  geo::Derived shape;
  shape.tag = 10, shape.size = 20, shape.flags = 9;
  CHECK(cudaMalloc(&out, sizeof results));
  CHECK(cudaMallocHost(&pinned, sizeof(int)));
  *pinned = twice(21);
  spaces<<<1, 32, 32 * sizeof(float)>>>(out, shape, 5000000000, pinned);
  CHECK(cudaDeviceSynchronize());
  CHECK(cudaMemcpy(results, out, sizeof results, cudaMemcpyDeviceToHost));  // AFTER_KERNEL
  printf("result %.2f\n", results[3]);
  return 0;
}

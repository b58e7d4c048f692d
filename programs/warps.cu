// Control flow that a step has to cope with: a barrier inside a call, printf, a shuffle, a
// switch, a virtual call, and lanes that loop for different lengths.
#include "check.h"
#include <cooperative_groups.h>

struct Shape { __device__ virtual int corners() const { return 0; } };
struct Square : Shape {
  __device__ int corners() const override {
    return 4;  // IN_VIRTUAL
  }
};

__global__ void warps(int *out) {
  __shared__ int board[128];
  int id = threadIdx.x;
  board[id] = id;  // WARPS_FIRST
  cooperative_groups::this_thread_block().sync();  // WARPS_SYNC
  int sum = board[127 - id];  // WARPS_READ
  sum += __shfl_xor_sync(~0u, id, 1);  // WARPS_SHUFFLE
  for (int i = 0; i < id % 4; i++)  // WARPS_LOOP
    sum += 1000;  // WARPS_BODY
  switch (id % 8) {  // WARPS_SWITCH
    case 0: sum += 1; break;
    case 1: sum += 2; break;  // WARPS_CASE
    case 2: sum *= 3; break;
    case 3: sum -= 4; break;
    case 4: sum ^= 5; break;
    default: sum = 0;
  }
  if (id == 1) printf("device says %d\n", sum);  // WARPS_PRINT
  Square square;  // WARPS_SQUARE
  Shape *volatile shape = &square;
  sum += shape->corners();  // WARPS_VIRTUAL
  out[id] = sum / (id + 1);  // WARPS_LAST
}

int main() {
  int *out, result;
  CHECK(cudaMalloc(&out, 128 * sizeof(int)));
  warps<<<1, 128>>>(out);
  CHECK(cudaMemcpy(&result, out + 1, sizeof result, cudaMemcpyDeviceToHost));
  printf("result %d\n", result);
  return 0;
}

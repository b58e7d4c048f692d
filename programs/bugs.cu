// Many bugs in one run, none of which a real GPU would report. `bugs NAME` has only that one.
#include "check.h"
#include <cstring>

__device__ int total;

__global__ void stale(int *out, const int *freed) {
  out[threadIdx.x] = freed[threadIdx.x];  // BUG_STALE
}

__global__ void tally() {
  total += blockIdx.x + 1;  // BUG_TALLY
}

__global__ void neighbours(int *data) {
  data[blockIdx.x * 32 + threadIdx.x] = blockIdx.x;  // BUG_OWN
  if (threadIdx.x == 21 && blockIdx.x == 1) total = data[21];  // BUG_OTHERS
}

__global__ void edge(int *out) {
  __shared__ int tile[32];
  tile[threadIdx.x] = 1;
  __syncthreads();
  out[threadIdx.x] = tile[threadIdx.x + 1];  // BUG_EDGE
}

__global__ void stack(int *out, int last) {
  int own[4];
  for (int i = 0; i <= last; i++) own[i] = i;  // BUG_STACK
  *out = own[3];
}

__global__ void sides(int *out) {
  if (threadIdx.x < 32) {
    __syncthreads();  // BUG_LEFT
  } else {
    __syncthreads();  // BUG_RIGHT
  }
}

__global__ void around(int *out) {
  if (threadIdx.x < 40) {
    __syncthreads();  // BUG_AROUND
  }
  out[threadIdx.x] = 1;
}

__global__ void cluster(int *out) {
  asm volatile("mapa.u64 %0, %0, 0;" : "+l"(out));  // BUG_UNSUPPORTED
  *out = 1;
}

__global__ void stuck() {
  if (threadIdx.x < 32) {
    asm volatile("bar.sync 1, 64;");  // BUG_FIRST_WAITER
  } else {
    asm volatile("bar.sync 2, 64;");  // BUG_SECOND_WAITER
  }
}

int main(int argc, char **argv) {
  auto has = [&](const char *name) { return argc < 2 || !strcmp(argv[1], name); };
  int *out, *freed;
  CHECK(cudaMalloc(&out, 64 * sizeof(int)));  // BUG_LEAKED
  CHECK(cudaMalloc(&freed, 32 * sizeof(int)));  // BUG_ALLOCATED
  CHECK(cudaMemset(freed, 0, 32 * sizeof(int)));
  CHECK(cudaFree(freed));  // BUG_FREED
  if (has("stale")) stale<<<1, 32>>>(out, freed);  // BUG_LAUNCHED
  if (has("twice")) cudaFree(freed);  // BUG_TWICE
  if (has("tally")) tally<<<4, 1>>>();
  if (argc > 1 && has("neighbours")) neighbours<<<2, 32>>>(out);
  if (has("edge")) edge<<<1, 32>>>(out);
  if (has("stack")) stack<<<1, 1>>>(out, 4);
  if (has("sides")) sides<<<1, 64>>>(out);
  if (has("around")) around<<<1, 64>>>(out);
  if (argc > 1 && has("cluster")) cluster<<<1, 1>>>(out);
  if (argc > 1 && has("call")) cudaGraphicsUnregisterResource(nullptr);  // BUG_CALL
  if (has("stuck")) stuck<<<1, 64>>>();
  puts(cudaGetErrorName(cudaDeviceSynchronize()));
}

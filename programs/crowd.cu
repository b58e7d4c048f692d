// `crowd COUNT` runs that many threads on hardly any data, and prints its debugger's peak memory.
#include "check.h"
#include <fstream>
#include <string>
#include <unistd.h>

__device__ unsigned last;

__global__ void crowd(unsigned count) {
  __shared__ unsigned ids[256];
  ids[threadIdx.x] = blockIdx.x * 256 + threadIdx.x;
  __syncthreads();
  if (ids[255 - threadIdx.x] == count - 1) last = count;
}

int main(int, char **argv) {
  unsigned count = atoi(argv[1]), seen;
  crowd<<<(count + 255) / 256, 256>>>(count);
  CHECK(cudaMemcpyFromSymbol(&seen, last, sizeof seen));
  printf("%u threads\n", seen);
  std::ifstream status("/proc/" + std::to_string(getppid()) + "/status");
  for (std::string line; getline(status, line);)
    if (line.rfind("VmHWM", 0) == 0) puts(line.c_str());
}

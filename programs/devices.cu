// One launch on each GPU of the machine.
#include "check.h"

__global__ void mark(int *out, int device) {
  out[threadIdx.x] = device;  // MARK
}

int main() {
  int count, *out;
  CHECK(cudaGetDeviceCount(&count));
  for (int device = 0; device < count; device++) {
    CHECK(cudaSetDevice(device));
    CHECK(cudaMalloc(&out, 32 * sizeof(int)));
    mark<<<1, 32>>>(out, device);
    CHECK(cudaDeviceSynchronize());
    CHECK(cudaDeviceReset());
    CHECK(cudaMalloc(&out, 32 * sizeof(int)));
    mark<<<1, 32>>>(out, device + 100);
    CHECK(cudaDeviceSynchronize());
  }
  printf("%d devices\n", count);
  return 0;
}

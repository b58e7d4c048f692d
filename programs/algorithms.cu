// Correct uses of Thrust, CUB, the maths library and common idioms, each compared with the host.
#include "check.h"
#include <algorithm>
#include <cmath>
#include <cub/block/block_scan.cuh>
#include <cuda_fp16.h>
#include <numeric>
#include <thrust/device_vector.h>
#include <thrust/scan.h>
#include <thrust/sort.h>
#include <vector>

#define EXPECT(condition) printf("%s: %s\n", (condition) ? "right" : "WRONG", #condition)

__global__ void scanned(int *data) {
  using Scan = cub::BlockScan<int, 96>;
  __shared__ Scan::TempStorage storage;
  Scan(storage).InclusiveSum((int)threadIdx.x, data[threadIdx.x]);
}

// The last block to finish adds up what all have left.
__device__ unsigned finished;
__global__ void lastBlock(int *parts, int size) {
  __shared__ int sums[64];
  __shared__ bool isLast;
  sums[threadIdx.x] = blockIdx.x * 64 + threadIdx.x < size;
  for (int step = 32; step > 0; step /= 2) {
    __syncthreads();
    if (threadIdx.x < step) sums[threadIdx.x] += sums[threadIdx.x + step];
  }
  if (threadIdx.x == 0) {
    parts[blockIdx.x] = sums[0];
    __threadfence();
    isLast = atomicInc(&finished, gridDim.x) == gridDim.x - 1;
  }
  __syncthreads();
  if (isLast && threadIdx.x == 0)
    for (int i = 1; i < gridDim.x; i++) parts[0] += parts[i];
}

// Threads that have no work leave before the barrier, and all that find something raise one flag.
__global__ void flagged(int *out, int size) {
  __shared__ int counts[2];
  if (threadIdx.x < 2) counts[threadIdx.x] = 0;
  if (threadIdx.x >= size) return;
  __syncthreads();
  atomicAdd(&counts[threadIdx.x % 2], 1);
  out[1] = 1;
  __syncthreads();
  if (threadIdx.x == 0) out[0] = counts[0] * 100 + counts[1];
}

template <class T>
__host__ __device__ T formula(T x) {
  return sin(x * 50) + exp(x) * log(x + 2) + pow(x, (T)1.5) + erf(x) + atan2(x, (T)2) + tanh(x) + cbrt(x) + fmod(x * 9, (T)2) + tgamma(x + 1);
}

__global__ void maths(double *out) {
  double x = threadIdx.x * 0.13;
  out[threadIdx.x * 3] = formula(x);
  out[threadIdx.x * 3 + 1] = formula((float)x);
  out[threadIdx.x * 3 + 2] = (float)(__float2half(x) * __float2half(2) + hsqrt(__float2half(4)));
}

int main() {
  std::vector<int> host(20000), result(host.size());
  for (size_t i = 0; i < host.size(); i++) host[i] = i * 7919 % 1013;
  thrust::device_vector<int> device(host);
  thrust::sort(device.begin(), device.end());
  thrust::inclusive_scan(device.begin(), device.end(), device.begin());
  thrust::copy(device.begin(), device.end(), result.begin());
  std::sort(host.begin(), host.end());
  std::partial_sum(host.begin(), host.end(), host.begin());
  EXPECT(result == host);

  int *data = thrust::raw_pointer_cast(device.data());
  scanned<<<1, 96>>>(data);
  EXPECT(device[95] == 95 * 96 / 2);
  lastBlock<<<50, 64>>>(data, 3000);
  EXPECT(device[0] == 3000);
  flagged<<<1, 64>>>(data, 41);
  EXPECT(device[0] == 2120);

  double *out, errors[3] = {};
  CHECK(cudaMallocManaged(&out, 96 * sizeof *out));
  maths<<<1, 32>>>(out);
  CHECK(cudaDeviceSynchronize());
  for (int i = 0; i < 96; i++) {
    double x = i / 3 * 0.13, exact = i % 3 == 0 ? formula(x) : i % 3 == 1 ? formula((float)x) : 2 * x + 2;
    errors[i % 3] += fabs(out[i] / exact - 1) / 32;
  }
  EXPECT(errors[0] < 1e-13 && errors[1] < 1e-5 && errors[2] < 1e-3);
  CHECK(cudaFree(out));
}

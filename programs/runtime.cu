// Uses the runtime API and the ways in which threads cooperate, and prints what it sees. It makes
// some calls wrongly, unless run as `runtime skip errors`. `runtime sticky` has a kernel fault.
#include "check.h"
#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
#include <cuda/barrier>
#include <cuda_pipeline.h>
#include <thread>
namespace cg = cooperative_groups;

#define SHOW(call) printf("%s: %s\n", #call, cudaGetErrorName(call))

__device__ int counter = 5, *pointer = &counter;
__constant__ float factors[3] = {1, 2};
__managed__ int managed = 7;

__global__ void add(int *data, int amount) { data[blockIdx.x * blockDim.x + threadIdx.x] += amount; }
__global__ void symbols() { managed += *pointer += factors[1] + factors[2]; }
__global__ void __launch_bounds__(64) bounded() {}
__global__ void wild(int *nowhere) { *nowhere = 1; }
__global__ void await(volatile int *flag) { while (!flag[0]) {} flag[1] = 9; }

__global__ void prints() {
  printf("%d|%5u|%-4x|%#o|%+lld|%c|%.3s|%%|%hd\n", -1, 2u, 255, 8, 1ll << 40, 'x', "string", 70000);
  printf("%f|%8.2e|%g|%g|%010.3f|%G|%p|%s\n", 1.5f, 12345.678, 1e-5, 100000.0, -3.14159, 1e20, (void *)16, "é");
}

__global__ void heap(int *out) {
  int *own = new int[threadIdx.x + 1];
  for (int i = 0; i <= threadIdx.x; i++) own[i] = i;
  atomicAdd(out, own[threadIdx.x]);
  delete[] own;
  if (threadIdx.x == 0) out[1] = malloc(1ull << 30) == nullptr;
}

__global__ void locked(int *state) {
  while (atomicCAS(state, 0, 1)) {}
  __threadfence();
  state[1]++;
  __threadfence();
  atomicExch(state, 0);
}

__global__ void groups(int *data) {
  cg::grid_group grid = cg::this_grid();
  auto tile = cg::tiled_partition<8>(cg::this_thread_block());
  int id = grid.thread_rank();
  data[id] = cg::reduce(tile, id, cg::plus<int>());
  grid.sync();
  int other = data[127 - id];
  grid.sync();
  if (id % 2) other += __shfl_xor_sync(~0u, id, 1);
  else other -= __shfl_xor_sync(~0u, 2 * id, 1);
  data[id] = other;
}

__global__ void staged(int *data) {
  __shared__ alignas(16) int first[64], second[64];
  __shared__ cuda::barrier<cuda::thread_scope_block> ready;
  if (threadIdx.x == 0) init(&ready, 64);
  __pipeline_memcpy_async(first + threadIdx.x, data + threadIdx.x, 4, threadIdx.x == 3 ? 4 : 0);
  __pipeline_commit();
  __pipeline_wait_prior(0);
  __syncthreads();
  cuda::memcpy_async(cg::this_thread_block(), second, data + 64, sizeof second, ready);
  ready.arrive_and_wait();
  data[threadIdx.x] = first[63 - threadIdx.x] * 1000 + second[63 - threadIdx.x];
}

int *data, host[128];

void digest(const char *name) {
  CHECK(cudaMemcpy(host, data, sizeof host, cudaMemcpyDefault));
  long sum = 0;
  for (int i = 0; i < 128; i++) sum += (long)host[i] * (i + 1);
  printf("%s: %d %d %ld\n", name, host[0], host[1], sum);
}

void reset() { CHECK(cudaMemset(data, 0, sizeof host)); }

void errors() {
  int value;
  void *memory;
  SHOW(cudaSetDevice(99));
  SHOW(cudaPeekAtLastError());
  SHOW(cudaGetLastError());
  SHOW(cudaGetLastError());
  SHOW(cudaMalloc(&memory, 1ull << 50));
  SHOW(cudaFree(data + 1));
  SHOW(cudaFree(nullptr));
  SHOW(cudaMemcpy(data, host, 4, (cudaMemcpyKind)9));
  SHOW(cudaMemcpyToSymbol(counter, host, 8));
  SHOW(cudaMemcpyFromSymbol(&value, (const void *)host, 4));
  SHOW(cudaMemset(nullptr, 0, 4));
  SHOW((bounded<<<1, 128>>>(), cudaGetLastError()));
  SHOW((add<<<0, 1>>>(data, 0), cudaGetLastError()));
  SHOW((add<<<1, 2048>>>(data, 0), cudaGetLastError()));
  SHOW((add<<<1, 1, 60000>>>(data, 0), cudaGetLastError()));
  SHOW(cudaFuncSetAttribute(add, cudaFuncAttributeMaxDynamicSharedMemorySize, 60000));
  SHOW((add<<<1, 1, 60000>>>(data, 0), cudaGetLastError()));
  std::thread([] { SHOW(cudaSetDevice(-1)); }).join();
  SHOW(cudaGetLastError());
  for (int code : {0, 1, 2, 9, 13, 21, 98, 101, 217, 400, 401, 600, 700, 701, 710, 712, 713, 716, 719, 720, 801, 900, 901, 904, 12345})
    printf("%s: %s\n", cudaGetErrorName((cudaError_t)code), cudaGetErrorString((cudaError_t)code));
  CHECK(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&value, add, 256, 0));
  printf("occupancy: %d\n", value);
}

void memory() {
  int *pitched, *pinned, *mapped, *pooled;
  size_t pitch;
  CHECK(cudaMallocPitch(&pitched, &pitch, 40, 3));
  CHECK(cudaMemset2D(pitched, pitch, 1, 40, 3));
  CHECK(cudaMemcpy2D(data, 64, pitched, pitch, 36, 3, cudaMemcpyDeviceToDevice));
  digest("pitched");
  CHECK(cudaHostAlloc(&pinned, 8, cudaHostAllocMapped));
  CHECK(cudaHostGetDevicePointer(&mapped, pinned, 0));
  pinned[0] = pinned[1] = 0;
  await<<<1, 1>>>(mapped);
  SHOW(cudaStreamQuery(0));
  SHOW(cudaGetLastError());
  *(volatile int *)pinned = 1;
  while (!((volatile int *)pinned)[1]) {}
  CHECK(cudaHostRegister(host, sizeof host, cudaHostRegisterMapped));
  CHECK(cudaHostGetDevicePointer(&mapped, host, 0));
  add<<<1, 1>>>(mapped, 5);
  CHECK(cudaDeviceSynchronize());
  CHECK(cudaHostUnregister(host));
  float three = 3;
  CHECK(cudaMemcpyToSymbol(factors, &three, 4, 8));
  symbols<<<1, 1>>>();
  CHECK(cudaMemcpyFromSymbol(host + 1, counter, 4));
  printf("mapped %d, registered %d, symbols %d %d\n", pinned[1], host[0], host[1], managed);
  for (void *address : {(void *)host, (void *)pinned, (void *)(data + 3), (void *)&managed}) {
    cudaPointerAttributes attributes;
    CHECK(cudaPointerGetAttributes(&attributes, address));
    printf("type %d %d %d\n", attributes.type, !!attributes.devicePointer, !!attributes.hostPointer);
  }
  CHECK(cudaMallocAsync(&pooled, 4, 0));
  CHECK(cudaMemsetAsync(pooled, 2, 4));
  CHECK(cudaMemcpyAsync(data, pooled, 4, cudaMemcpyDeviceToDevice));
  CHECK(cudaFreeAsync(pooled, 0));
  digest("pooled");
  CHECK(cudaFree(pitched));
  CHECK(cudaFreeHost(pinned));
}

void callback(cudaStream_t, cudaError_t status, void *) {
  printf("callback %d\n", status);  // IN_CALLBACK
}

void streams() {
  cudaStream_t first, second;
  cudaEvent_t start, stop;
  float time;
  CHECK(cudaStreamCreate(&first));
  CHECK(cudaStreamCreateWithFlags(&second, cudaStreamNonBlocking));
  CHECK(cudaEventCreate(&start));
  CHECK(cudaEventCreate(&stop));
  SHOW(cudaEventElapsedTime(&time, start, stop));
  auto work = [&] {
    CHECK(cudaEventRecord(start, first));
    CHECK(cudaStreamWaitEvent(second, start));
    add<<<2, 64, 0, second>>>(data, 3);
    CHECK(cudaLaunchHostFunc(second, [](void *text) { puts((char *)text); }, (void *)"host function"));
    CHECK(cudaEventRecord(stop, second));
    CHECK(cudaStreamWaitEvent(first, stop));
    add<<<1, 1, 0, first>>>(data, 10);
  };
  reset();
  work();
  CHECK(cudaStreamAddCallback(first, callback, nullptr, 0));
  CHECK(cudaStreamSynchronize(first));
  SHOW(cudaEventElapsedTime(&time, start, stop));
  digest("streams");
  cudaGraph_t graph;
  cudaGraphExec_t executable;
  size_t nodes;
  CHECK(cudaStreamBeginCapture(first, cudaStreamCaptureModeGlobal));
  work();
  CHECK(cudaStreamEndCapture(first, &graph));
  CHECK(cudaGraphGetNodes(graph, nullptr, &nodes));
  digest("captured");
  CHECK(cudaGraphInstantiate(&executable, graph));
  CHECK(cudaGraphDestroy(graph));
  for (int i = 0; i < 2; i++) CHECK(cudaGraphLaunch(executable, first));
  CHECK(cudaStreamSynchronize(first));
  printf("%zu nodes\n", nodes);
  digest("replayed");
  CHECK(cudaStreamBeginCapture(first, cudaStreamCaptureModeGlobal));
  SHOW(cudaStreamSynchronize(first));
  SHOW(cudaStreamEndCapture(first, &graph));
  cudaGetLastError();
}

int main(int argc, char **) {
  CHECK(cudaMalloc(&data, sizeof host));
  reset();
  if (argc == 2) {
    wild<<<1, 1>>>(nullptr);
    SHOW(cudaDeviceSynchronize());
    SHOW(cudaGetLastError());
    SHOW(cudaMalloc(&data, 4));
    return 0;
  }
  if (argc == 1) errors();
  memory();
  streams();
  prints<<<1, 1>>>();
  reset(), heap<<<2, 40>>>(data), digest("heap");
  reset(), locked<<<3, 40>>>(data), digest("locked");
  void *arguments[] = {&data};
  CHECK(cudaLaunchCooperativeKernel(groups, 2, 64, arguments));
  digest("groups");
  staged<<<1, 64>>>(data), digest("staged");
  CHECK(cudaFree(data));
}

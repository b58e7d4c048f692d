// Samples textures in every addressing and filtering mode, and writes to a surface.
#include "check.h"
#include <vector>

enum Shape { LINE, PLANE, VOLUME, LAYERS, CUBE, LINEAR, GATHER };
const int COUNT = 12;

__global__ void sample(float *out, cudaTextureObject_t texture, Shape shape, float scale) {
  const float places[COUNT] = {-1.3f, -0.25f, 0, 0.1f, 0.126f, 0.3f, 0.5f, 0.624f, 0.9f, 1, 1.2f, 2.7f};
  int i = threadIdx.x;
  float x = places[i] * scale, y = places[(i + 3) % COUNT] * scale, z = places[(i + 5) % COUNT] * scale;
  float4 four;
  switch (shape) {
    case LINE: out[i] = tex1D<float>(texture, x); break;
    case PLANE: out[i] = tex2D<float>(texture, x, y); break;
    case VOLUME: out[i] = tex3D<float>(texture, x, y, z); break;
    case LAYERS: out[i] = tex2DLayered<float>(texture, x, y, i % 5); break;
    case CUBE: out[i] = texCubemap<float>(texture, i % 2 ? x : -x, i % 3 ? y : -y, i % 4 ? -z : z); break;
    case LINEAR: out[i] = tex1Dfetch<float>(texture, i * 7 - 7); break;
    case GATHER: four = tex2Dgather<float4>(texture, x, y), out[i] = four.x + four.y * 2 + four.z * 4 + four.w * 8;
  }
}

__global__ void paint(cudaSurfaceObject_t surface) {
  float old = surf2Dread<float>(surface, threadIdx.x * 4, threadIdx.y, cudaBoundaryModeClamp);
  __syncthreads();
  surf2Dwrite(old + 100, surface, threadIdx.x * 4, threadIdx.y, cudaBoundaryModeZero);
}

std::vector<float> texels;
float *out;

cudaResourceDesc array(cudaExtent extent, unsigned flags, cudaChannelFormatDesc format = cudaCreateChannelDesc<float>()) {
  cudaResourceDesc resource = {cudaResourceTypeArray};
  CHECK(cudaMalloc3DArray(&resource.res.array.array, &format, extent, flags));
  cudaMemcpy3DParms copy = {};
  copy.srcPtr = make_cudaPitchedPtr(texels.data(), 16, 4, 4);
  copy.dstArray = resource.res.array.array;
  copy.extent = make_cudaExtent(extent.width, extent.height ? extent.height : 1, extent.depth ? extent.depth : 1);
  copy.kind = cudaMemcpyHostToDevice;
  CHECK(cudaMemcpy3D(&copy));
  return resource;
}

void show(const char *name, cudaResourceDesc resource, Shape shape, int mode, bool filter, bool normalized, bool bytes = false) {
  cudaTextureDesc how = {};
  for (auto &axis : how.addressMode) axis = (cudaTextureAddressMode)mode;
  how.filterMode = (cudaTextureFilterMode)filter;
  how.readMode = (cudaTextureReadMode)bytes;
  how.normalizedCoords = normalized;
  how.borderColor[0] = bytes || shape == LINEAR ? 0 : 50;
  cudaTextureObject_t texture;
  CHECK(cudaCreateTextureObject(&texture, &resource, &how, nullptr));
  sample<<<1, COUNT>>>(out, texture, shape, normalized ? 1 : 4);
  CHECK(cudaDeviceSynchronize());
  printf("%s, mode %d, filter %d, normalized %d:", name, mode, filter, normalized);
  for (int i = 0; i < COUNT; i++) printf(" %.3f", out[i]);
  puts("");
  CHECK(cudaDestroyTextureObject(texture));
}

int main() {
  for (int i = 0; i < 512; i++) texels.push_back(i * 37 % 23 + 1);
  CHECK(cudaMallocManaged(&out, COUNT * sizeof(float)));
  cudaResourceDesc line = array({4, 0, 0}, 0), plane = array({4, 4, 0}, cudaArraySurfaceLoadStore), volume = array({4, 4, 4}, 0);
  for (int filter = 0; filter < 2; filter++) {
    for (int mode = 0; mode < 4; mode++)
      for (int normalized = 0; normalized < 2; normalized++) {
        show("line", line, LINE, mode, filter, normalized);
        show("plane", plane, PLANE, mode, filter, normalized);
      }
    show("volume", volume, VOLUME, cudaAddressModeWrap, filter, true);
    show("layers", array({4, 4, 3}, cudaArrayLayered), LAYERS, cudaAddressModeClamp, filter, false);
    show("bytes", array({16, 4, 0}, 0, cudaCreateChannelDesc<unsigned char>()), PLANE, cudaAddressModeClamp, filter, true, true);
  }
  show("cube", array({4, 4, 6}, cudaArrayCubemap), CUBE, cudaAddressModeClamp, false, true);
  show("gather", array({4, 4, 0}, cudaArrayTextureGather), GATHER, cudaAddressModeClamp, false, false);

  cudaResourceDesc linear = {cudaResourceTypeLinear}, pitched = {cudaResourceTypePitch2D};
  void *memory;
  CHECK(cudaMalloc(&memory, 2048));
  CHECK(cudaMemcpy(memory, texels.data(), 2048, cudaMemcpyHostToDevice));
  linear.res.linear = {memory, cudaCreateChannelDesc<float>(), 256};
  pitched.res.pitch2D = {memory, cudaCreateChannelDesc<float>(), 4, 4, 512};
  show("linear", linear, LINEAR, cudaAddressModeClamp, false, false);
  show("pitched", pitched, PLANE, cudaAddressModeClamp, true, false);

  cudaSurfaceObject_t surface;
  CHECK(cudaCreateSurfaceObject(&surface, &plane));
  paint<<<1, dim3(5, 3)>>>(surface);
  CHECK(cudaMemcpy2DFromArray(texels.data(), 16, plane.res.array.array, 0, 0, 16, 4, cudaMemcpyDeviceToHost));
  for (int i = 0; i < 16; i++) printf("%g%c", texels[i], i < 15 ? ' ' : '\n');
}

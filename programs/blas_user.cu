#include "check.h"

extern "C" int cublasCreate_v2(void **handle);
// A function of the program's own, with a name like the runtime's.
extern "C" int cudaWarmUp() { return cudaFree(nullptr); }

int main() {
  void *handle;
  printf("warm: %d\n", cudaWarmUp());
  printf("status: %d\n", cublasCreate_v2(&handle));  // BLAS_CALL
}

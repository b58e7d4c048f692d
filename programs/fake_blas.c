// Has the name of cuBLAS's first call, and fails as that does without a GPU.
int cublasCreate_v2(void **handle) { return 1; }

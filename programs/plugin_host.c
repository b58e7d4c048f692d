// Loads a library that has kernels, runs its `main`, and unloads it; twice.
#include <dlfcn.h>
#include <stdio.h>

int main(int argc, char **argv) {
  for (int round = 0; round < 2; round++) {
    void *library = dlopen(argv[1], RTLD_NOW);
    if (!library) return puts(dlerror()), 1;
    int (*run)(int, char **) = (int (*)(int, char **))dlsym(library, "main");
    run(1, argv);
    dlclose(library);
  }
  return 0;
}

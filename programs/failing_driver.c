// A CUDA driver whose debugger does not start: it fails, or with DRIVER_HANGS set never answers.
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

unsigned cudbgApiClientPid, cudbgApiClientRevision, cudbgSessionId, cudbgIpcFlag;

static int initialize(void) {
  puts("debugger starting");
  fflush(stdout);
  while (getenv("DRIVER_HANGS")) pause();
  return 0x14;
}

static int finalize(void) { return 0; }

int cudbgGetAPIVersion(unsigned *major, unsigned *minor, unsigned *revision) {
  *major = 13, *minor = 0, *revision = 163;
  return 0;
}

int cudbgGetAPI(unsigned major, unsigned minor, unsigned revision, void ***api) {
  static void *table[256] = {initialize, finalize};
  *api = table;
  return 0;
}

// A real driver would wait for the debugger if the flag were left set.
int cuInit(unsigned flags) { return cudbgIpcFlag; }

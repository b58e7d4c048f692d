// Two threads that work without pause, until the input ends. It is there to be attached to.
#include <atomic>
#include <cstdio>
#include <sys/prctl.h>
#include <thread>
#include <unistd.h>

std::atomic<long> served;
std::atomic<bool> isDone;

void serve(int worker) {
  served++;  // SERVED
}

int main() {
  prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
  auto work = [](int worker) { while (!isDone) serve(worker), usleep(100); };
  std::thread first(work, 1), second(work, 2);
  printf("serving as %d\n", getpid());
  fflush(stdout);
  while (getchar() != EOF) {}
  for (long before = served; served < before + 10;) {}
  isDone = true;
  first.join(), second.join();
  puts("done");
}

// The loop of matmul.cu on the CPU, for the benchmark. It prints its time in seconds.
#include <stdio.h>
#include <time.h>

enum { HEIGHT = 320, INNER = 320, WIDTH = 640 };
float a[HEIGHT * INNER], b[INNER * WIDTH], c[HEIGHT * WIDTH];

int main(void) {
  for (int i = 0; i < HEIGHT * INNER; i++) a[i] = i % 7;
  for (int i = 0; i < INNER * WIDTH; i++) b[i] = i % 11;
  clock_t start = clock();
  for (int row = 0; row < HEIGHT; row++)
    for (int col = 0; col < WIDTH; col++) {
      float sum = 0;
      for (int k = 0; k < INNER; k++) sum += a[row * INNER + k] * b[k * WIDTH + col];
      c[row * WIDTH + col] = sum;
    }
  double seconds = (double)(clock() - start) / CLOCKS_PER_SEC, total = 0;
  for (int i = 0; i < HEIGHT * WIDTH; i++) total += c[i];
  printf("total = %.0f\nseconds=%f\n", total, seconds);
  return 0;
}

int cuInit(unsigned flags);

int main(void) {
  int status = cuInit(0);
  return status;  // AFTER_INIT
}

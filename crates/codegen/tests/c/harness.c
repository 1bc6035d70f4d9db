/* Reads buffers, each after its length. Calls `run` on each in turn where memory ends, and writes its result and the
 * buffer. */

#define _DEFAULT_SOURCE
#include <stdio.h>
#include <sys/mman.h>

/* $code */

int main(void) {
  const size_t page = 1 << 16;
  uint64_t length;
  for (size_t number = 0; fread(&length, sizeof length, 1, stdin); number++) {
    const size_t bytes = (size_t)length, room = (bytes / page + 1) * page;
    char *pages = mmap(NULL, room + page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (pages == MAP_FAILED || mprotect(pages + room, page, PROT_NONE)) return 1;
    char *buffer = pages + room - bytes;
    if (fread(buffer, 1, bytes, stdin) != bytes) return 1;
    const uint64_t result = run(number, (uintptr_t)buffer);
    fwrite(&result, sizeof result, 1, stdout);
    fwrite(buffer, 1, bytes, stdout);
    munmap(pages, room + page);
  }
  return 0;
}

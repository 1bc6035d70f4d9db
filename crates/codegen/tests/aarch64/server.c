/* Runs machine code for emulator.rs. It writes the addresses of some functions, and then answers requests:
 *
 *     the entry's offset, the code's length, the code, the buffer's length, the buffer  =>  the result, the buffer
 *
 * Numbers are words. The buffer ends at a guard page.
 */

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum { PAGE = 4096, MOST_BYTES = 1 << 23 };

/* Calls entry(buffer, 1, …, 7), with the bytes 0, 1, …, 31 on the stack. It traps if the call changes a register that
 * it must preserve. */
uint64_t checked_call(void *buffer, void *entry);
__asm__(
    "checked_call:\n"
    "  sub sp, sp, 288\n"
    "  .irp n, 18,19,20,21,22,23,24,25,26,27,28,29,30\n str x\\n, [sp, 8 * \\n]\n mov x\\n, \\n\n .endr\n"
    "  .irp n, 8,9,10,11,12,13,14,15\n str d\\n, [sp, 8 * \\n]\n fmov d\\n, \\n\n .endr\n"
    "  mov x9, 0\n 1: strb w9, [sp, x9]\n add x9, x9, 1\n cmp x9, 32\n b.ne 1b\n"
    "  mov x9, x1\n .irp n, 1,2,3,4,5,6,7\n mov x\\n, \\n\n .endr\n"
    "  blr x9\n"
    "  .irp n, 19,20,21,22,23,24,25,26,27,28,29\n cmp x\\n, \\n\n b.ne 2f\n .endr\n"
    "  .irp n, 8,9,10,11,12,13,14,15\n fcvtzs x9, d\\n\n cmp x9, \\n\n b.ne 2f\n ldr d\\n, [sp, 8 * \\n]\n .endr\n"
    "  .irp n, 18,19,20,21,22,23,24,25,26,27,28,29,30\n ldr x\\n, [sp, 8 * \\n]\n .endr\n"
    "  add sp, sp, 288\n"
    "  ret\n"
    "2: brk 0\n");

static void receive(void *to, size_t bytes) {
  if (fread(to, 1, bytes, stdin) != bytes) exit(0);
}

static size_t receive_length(void) {
  size_t length;
  receive(&length, sizeof length);
  if (length > MOST_BYTES) abort();
  return length;
}

static char *map(void) {
  char *pages = mmap(NULL, MOST_BYTES + PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (pages == MAP_FAILED || mprotect(pages + MOST_BYTES, PAGE, PROT_NONE)) abort();
  return pages;
}

int main(void) {
  void *library[] = {memmove, memset, aligned_alloc, free, qsort};
  char *end = map() + MOST_BYTES;
  fwrite(library, sizeof library, 1, stdout);
  while (fflush(stdout) == 0) {
    size_t entry = receive_length(), bytes = receive_length();
    char *code = map();
    receive(code, bytes);
    __builtin___clear_cache(code, code + bytes);
    if (mprotect(code, bytes, PROT_READ | PROT_EXEC)) abort();
    bytes = receive_length();
    receive(end - bytes, bytes);
    uint64_t result = checked_call(end - bytes, code + entry);
    fwrite(&result, sizeof result, 1, stdout);
    fwrite(end - bytes, 1, bytes, stdout);
    munmap(code, MOST_BYTES + PAGE);
  }
  return 1;
}

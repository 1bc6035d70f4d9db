/* Memory. A heap is the address of a caller's buffer, after its alignment, or 0 for malloc.
 *
 * A buffer has a header, and then blocks from end to end. Each block has a header too, and is as long as a whole
 * number of headers. A block from malloc has only the fields TS_HEAP and TS_MALLOCED. */

#define TS_HEADER $alignment

/* The words of a header, which count back from its end. */
enum { TS_HEAP = 1, TS_MALLOCED, TS_LENGTH, TS_IS_USED };
enum { TS_START = 1, TS_END, TS_PEAK };
#define ts_get(address, field) ts_load_word((address) - (field) * sizeof(uintptr_t))
#define ts_set(address, field, value) ts_store_word((address) - (field) * sizeof(uintptr_t), value)
#define ts_align(number) (((number) + (TS_HEADER - 1)) / TS_HEADER * TS_HEADER)

/* The heap of something that was allocated, or 0 for NULL. */
static uintptr_t ts_heap_of(const void *memory) { return memory ? ts_get((uintptr_t)memory, TS_HEAP) : 0; }

/* Returns 0 if the buffer has no room for a block. */
static uintptr_t ts_make_heap(void *buffer, size_t bytes) {
  const uintptr_t start = (uintptr_t)buffer, heap = ts_align(start) + TS_HEADER;
  if (bytes < heap - start + 2 * TS_HEADER) return 0;
  const uintptr_t length = (bytes - (heap - start)) / TS_HEADER * TS_HEADER;
  ts_set(heap, TS_START, start);
  ts_set(heap, TS_END, heap + length);
  ts_set(heap, TS_PEAK, 0);
  ts_set(heap + TS_HEADER, TS_LENGTH, length);
  ts_set(heap + TS_HEADER, TS_IS_USED, 0);
  return heap;
}

/* Takes the first room that is large enough, and joins free neighbours on the way. */
static uintptr_t ts_take(uintptr_t heap, uintptr_t needed) {
  const uintptr_t last = ts_get(heap, TS_END) + TS_HEADER;
  for (uintptr_t block = heap + TS_HEADER; block != last; block += ts_get(block, TS_LENGTH)) {
    if (ts_get(block, TS_IS_USED)) continue;
    uintptr_t next = block + ts_get(block, TS_LENGTH);
    while (next != last && !ts_get(next, TS_IS_USED)) next += ts_get(next, TS_LENGTH);
    ts_set(block, TS_LENGTH, next - block);
    if (next - block < needed) continue;
    if (next - block > needed) {
      ts_set(block + needed, TS_LENGTH, next - block - needed);
      ts_set(block + needed, TS_IS_USED, 0);
    }
    ts_set(block, TS_LENGTH, needed);
    ts_set(block, TS_IS_USED, 1);
    const uintptr_t reach = block - TS_HEADER + needed - ts_get(heap, TS_START);
    if (reach > ts_get(heap, TS_PEAK)) ts_set(heap, TS_PEAK, reach);
    return block;
  }
  return 0;
}

static uintptr_t ts_allocate(uintptr_t heap, size_t bytes) {
  if (bytes > (size_t)PTRDIFF_MAX - 2 * TS_HEADER) return 0;
  uintptr_t block = heap ? ts_take(heap, TS_HEADER + ts_align(bytes)) : 0;
#if defined TS_POSIX || defined TS_STDIO
  const uintptr_t malloced = heap ? 0 : (uintptr_t)malloc(TS_MALLOCED * sizeof(uintptr_t) + TS_HEADER + bytes);
  if (malloced) {
    block = ts_align(malloced + TS_MALLOCED * sizeof(uintptr_t));
    ts_set(block, TS_MALLOCED, malloced);
  }
#endif
  if (block) ts_set(block, TS_HEAP, heap);
  return block;
}

static void ts_release(uintptr_t block) {
  if (ts_heap_of(ts_pointer(block))) ts_set(block, TS_IS_USED, 0);
#if defined TS_POSIX || defined TS_STDIO
  else if (block) free(ts_pointer(ts_get(block, TS_MALLOCED)));
#endif
}

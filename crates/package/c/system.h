/* Files and threads. A file is a word that is not 0. */

#if defined TS_POSIX

static uintptr_t ts_open_file(uintptr_t path) {
  /* Opening a pipe must not wait for a writer. */
#ifdef O_CLOEXEC
  return (uintptr_t)open(ts_pointer(path), O_RDONLY | O_NONBLOCK | O_CLOEXEC) + 1;
#else
  return (uintptr_t)open(ts_pointer(path), O_RDONLY | O_NONBLOCK) + 1;
#endif
}
static uintptr_t ts_file_bytes(uintptr_t file) {
  const off_t bytes = lseek((int)(file - 1), 0, SEEK_END);
  return bytes == (off_t)(intptr_t)bytes ? (uintptr_t)bytes : UINTPTR_MAX;
}
static uintptr_t ts_map_file(uintptr_t file, size_t bytes) {
  void *address = mmap(NULL, bytes, PROT_READ, MAP_PRIVATE, (int)(file - 1), 0);
  return address == MAP_FAILED ? 0 : (uintptr_t)address;
}
#define ts_close_file(file) close((int)((file) - 1))
#define ts_unmap_file(address, bytes) munmap(ts_pointer(address), bytes)
#ifdef MADV_DONTNEED
#define ts_forget_file(address, bytes) madvise(ts_pointer(address), bytes, MADV_DONTNEED)
#endif

#elif defined TS_STDIO

#define ts_open_file(path) (uintptr_t)fopen(ts_pointer(path), "rb")
#define ts_file_bytes(file) (uintptr_t)(fseek(ts_pointer(file), 0, SEEK_END) ? -1 : ftell(ts_pointer(file)))
static uintptr_t ts_map_file(uintptr_t file, size_t bytes) {
  const uintptr_t copy = ts_allocate(0, bytes);
  rewind(ts_pointer(file));
  if (copy && fread(ts_pointer(copy), 1, bytes, ts_pointer(file)) == bytes) return copy;
  ts_release(copy);
  return 0;
}
#define ts_close_file(file) fclose(ts_pointer(file))
#define ts_unmap_file(address, bytes) ((void)(bytes), ts_release(address))

#else

#define ts_open_file(path) ((void)(path), 0u)
#define ts_file_bytes(file) ((void)(file), 0u)
#define ts_map_file(file, bytes) ((void)(file), (void)(bytes), 0u)
#define ts_close_file(file) (void)(file)
#define ts_unmap_file(address, bytes) ((void)(address), (void)(bytes))

#endif

#ifndef ts_forget_file
#define ts_forget_file(address, bytes) ((void)(address), (void)(bytes))
#endif

#if defined TS_POSIX && defined TS_ATOMICS

struct ts_monitor {
  pthread_mutex_t mutex;
  pthread_cond_t condition;
};
_Static_assert(sizeof(struct ts_monitor) <= 128 && sizeof(pthread_t) == sizeof(uintptr_t), "threads have no room");
#define ts_mutex(monitor) (&((struct ts_monitor *)ts_pointer(monitor))->mutex)
#define ts_condition(monitor) (&((struct ts_monitor *)ts_pointer(monitor))->condition)

static ts_i32 ts_start_thread(uintptr_t handle, uintptr_t body, uintptr_t argument) {
  pthread_t thread;
  if (pthread_create(&thread, NULL, (void *(*)(void *))body, ts_pointer(argument))) return 1;
  ts_copy(handle, (uintptr_t)&thread, sizeof thread);
  return 0;
}
static void ts_join_thread(uintptr_t handle) {
  pthread_t thread;
  TS_LIBC(memcpy)(&thread, &handle, sizeof thread);
  pthread_join(thread, NULL);
}
#define ts_yield_processor() sched_yield()
#define ts_create_monitor(it) (pthread_mutex_init(ts_mutex(it), NULL), pthread_cond_init(ts_condition(it), NULL))
#define ts_destroy_monitor(it) (pthread_cond_destroy(ts_condition(it)), pthread_mutex_destroy(ts_mutex(it)))
#define ts_lock_monitor(it) pthread_mutex_lock(ts_mutex(it))
#define ts_unlock_monitor(it) pthread_mutex_unlock(ts_mutex(it))
#define ts_wait_monitor(it) pthread_cond_wait(ts_condition(it), ts_mutex(it))
#define ts_wake_monitor(it) pthread_cond_broadcast(ts_condition(it))

#else

/* No thread starts, so none needs waking. */
#define ts_start_thread(handle, body, argument) ((void)(handle), (void)(body), (void)(argument), 1u)
#define ts_join_thread(handle) (void)(handle)
#define ts_yield_processor() (void)0
#define ts_create_monitor(it) (void)(it)
#define ts_destroy_monitor(it) (void)(it)
#define ts_lock_monitor(it) (void)(it)
#define ts_unlock_monitor(it) (void)(it)
#define ts_wait_monitor(it) (void)(it)
#define ts_wake_monitor(it) (void)(it)

#endif

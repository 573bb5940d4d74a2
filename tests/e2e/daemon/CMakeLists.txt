# The real daemon, with its file operations passed through faults.c.
add_executable(steplogd_faulty ${PROJECT_SOURCE_DIR}/daemon/main.c faults.c)
target_link_libraries(steplogd_faulty PRIVATE daemon_config daemon_server)
foreach(call open64 openat64 mkdir mkdirat pread64 pwrite64 fsync fdatasync ftruncate64 fstat64
             fstatat64 scandirat64 fcntl64 uv_run malloc calloc realloc)
  target_link_options(steplogd_faulty PRIVATE LINKER:--wrap=${call})
endforeach()

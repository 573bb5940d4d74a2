add_executable(bench_lib_job job.c)
target_link_libraries(bench_lib_job PRIVATE steplog_shared Threads::Threads m)

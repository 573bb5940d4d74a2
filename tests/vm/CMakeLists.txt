add_executable(steady_job steady_job.c)
target_link_libraries(steady_job PRIVATE steplog_shared)

add_executable(bench_bare_cjson bare_cjson.c)
target_link_libraries(bench_bare_cjson PRIVATE PkgConfig::CJSON)

# Builds fuzz_<name>.c against the given libraries. Without STEPLOG_FUZZ it is only compiled, so
# that the compiler and the linters still see it.
function(steplog_fuzzer name)
  if(STEPLOG_FUZZ)
    add_executable(fuzz_${name} fuzz_${name}.c)
    target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
  else()
    add_library(fuzz_${name} OBJECT fuzz_${name}.c)
  endif()
  target_compile_options(fuzz_${name} PRIVATE -Wno-missing-prototypes)
  target_link_libraries(fuzz_${name} PRIVATE ${ARGN})
endfunction()

add_library(fuzz_rig STATIC rig.c)
target_link_libraries(fuzz_rig PUBLIC daemon_protocol)

steplog_fuzzer(config fuzz_rig daemon_config)
steplog_fuzzer(forms cli_send PkgConfig::CJSON)
steplog_fuzzer(lines fuzz_rig)
steplog_fuzzer(outbox fuzz_rig)
steplog_fuzzer(packed fuzz_rig)
steplog_fuzzer(reader client_query)
steplog_fuzzer(reopen fuzz_rig)
steplog_fuzzer(splitter cli_send PkgConfig::CJSON)

include(${CMAKE_CURRENT_LIST_DIR}/steplog-targets.cmake)

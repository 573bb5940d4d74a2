#include "daemon/base/threads.h"

thread_local bool thread_is_loop;

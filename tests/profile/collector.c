/* Intel's reference collector, from the sources of ittapi-sys, with what it does not log: the
   thread of each call, thread names and marks. */

#define _GNU_SOURCE
#include <stdio.h>
#include <unistd.h>

#define fprintf(file, format, line) fprintf(file, "%d " format, gettid(), line)
#include "itt_refcol_impl.c"

void __itt_thread_set_name(const char *name) {
  LOG_FUNC_CALL_INFO("function args: name=%s", name);
}

void __itt_marker(const __itt_domain *domain, __itt_id id, __itt_string_handle *name,
                  __itt_scope scope) {
  LOG_FUNC_CALL_INFO("function args: domain=%s handle=%s", domain->nameA, name->strA);
}

// gcc 14 calls this function where an exception leaves a noexcept function. libstdc++ has it only from
// CXXABI_1.3.15 on, which manylinux_2_28 does not allow. So each library gets a private copy, which uses
// only what every libstdc++ has. The exception counts as caught, so that the terminate handler can print it.
#include <cxxabi.h>

#include <exception>

namespace {
[[noreturn]] void catch_and_terminate(void* exception) noexcept {
  if (exception) __cxxabiv1::__cxa_begin_catch(exception);
  std::terminate();
}
}  // namespace

// Under another name in C++, since gcc declares the real one itself, as public.
extern "C" __attribute__((visibility("hidden"))) void call_terminate(void* exception) noexcept
    __asm__("__cxa_call_terminate");

void call_terminate(void* exception) noexcept { catch_and_terminate(exception); }

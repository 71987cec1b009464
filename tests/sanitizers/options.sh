# shellcheck shell=bash
# The sanitizers' options, for the scripts that source this from the root of the checkout.

# The prebuilt Abseil and protobuf do not keep up the marks that their headers put on containers.
export ASAN_OPTIONS=allow_user_poisoning=0:detect_container_overflow=0
export LSAN_OPTIONS=suppressions=\"$PWD/tests/sanitizers/leaks.supp\":print_suppressions=0
export UBSAN_OPTIONS=print_stacktrace=1
# TSan cannot see the atomics of the prebuilt libraries, so it must not see their memory either.
export TSAN_OPTIONS=ignore_noninstrumented_modules=1

// One include for Catch2 2.13 and 3, and the few helpers that every test file wants.
#pragma once

#if __has_include(<catch2/catch_test_macros.hpp>)
#include <catch2/catch_approx.hpp>
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/generators/catch_generators_range.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
using Catch::Approx;
using Catch::Matchers::ContainsSubstring;
#else
#include <catch2/catch.hpp>
inline auto ContainsSubstring(const std::string& text) { return Catch::Matchers::Contains(text); }
#endif

#include "core/support/error.h"

namespace routerlab::testing {

// The message with which `work` refuses its input, or a description of what it did instead.
template <class Work>
std::string refusal(Work work) {
  try {
    work();
  } catch (const Error& error) {
    return error.code() == ExitCode::bad_input ? error.what() : "(an error with another exit code)";
  }
  return "(accepted)";
}

}  // namespace routerlab::testing

#define CHECK_REFUSED(expression, text) \
  CHECK_THAT(::routerlab::testing::refusal([&] { (void)(expression); }), ContainsSubstring(text))

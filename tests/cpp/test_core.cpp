#include <set>

#include "core/model/presets.h"
#include "core/support/content_hash.h"
#include "core/support/files.h"
#include "tests/cpp/catch.h"
#include "tests/cpp/routers.h"

namespace routerlab::testing {
namespace {

namespace fs = std::filesystem;

struct Format {
  DType dtype;
  int fraction_bits;
  int exponent_bias;
  float (*widen)(uint16_t);
  uint16_t (*narrow)(float);

  int infinity() const { return (2 * exponent_bias + 1) << fraction_bits; }

  // From the definition of the format. At infinity's bits it gives the next power of two.
  double value(int bits) const {
    const int exponent = bits >> fraction_bits;
    const int significand = (bits & ((1 << fraction_bits) - 1)) + (exponent > 0 ? 1 << fraction_bits : 0);
    return std::ldexp(significand, std::max(exponent, 1) - exponent_bias - fraction_bits);
  }
};

TEST_CASE("every 16-bit value widens exactly, and every midpoint rounds to even", "[core]") {
  for (const Format& format : {Format{DType::bf16, 7, 127, bf16_to_float, float_to_bf16},
                               Format{DType::fp16, 10, 15, fp16_to_float, float_to_fp16}}) {
    for (const int sign_bit : {0, 0x8000}) {
      const float sign = sign_bit == 0 ? 1 : -1;
      for (int bits = 0; bits < format.infinity(); ++bits) {
        const float value = sign * static_cast<float>(format.value(bits));
        const float midpoint = sign * static_cast<float>((format.value(bits) + format.value(bits + 1)) / 2);
        const int here = sign_bit | bits;
        if (bits_of(format.widen(here)) != bits_of(value) || format.narrow(value) != here ||
            format.narrow(midpoint) != here + bits % 2 || format.narrow(std::nextafter(midpoint, 0.0F)) != here ||
            format.narrow(std::nextafter(midpoint, sign * INFINITY)) != here + 1 ||
            ulp_at(format.dtype, value) != format.value(bits + 1) - format.value(bits) ||
            ulp_distance(format.dtype, value, -value) != 2 * int64_t{bits}) {
          FAIL(name_of(format.dtype) << " is wrong at the bits " << here);
        }
      }
      CHECK(format.widen(sign_bit | format.infinity()) == sign * INFINITY);
      CHECK(format.narrow(sign * INFINITY) == (sign_bit | format.infinity()));
      for (int bits = format.infinity() + 1; bits < 0x8000; ++bits) {
        if (!std::isnan(format.widen(sign_bit | bits))) FAIL(name_of(format.dtype) << " loses the NaN " << bits);
      }
    }
    // Its payload lies wholly in the bits that narrowing drops.
    CHECK(std::isnan(round_to(format.dtype, float_from_bits(0x7F800001))));
  }
}

TEST_CASE("number lists", "[core]") {
  const auto parse = [](const char* text) { return parse_number_list(text, 1, 100000, "--sizes"); };
  CHECK(parse("8, 1,4-6,5") == std::vector<int64_t>{1, 4, 5, 6, 8});
  CHECK(format_number_list(parse("8,1,4-6")) == "1, 4-6, 8");
  CHECK(parse(format_number_list({1, 2, 9}).c_str()) == std::vector<int64_t>{1, 2, 9});
  for (const char* bad : {"", "1,", "0", "-1", "3-2", "1-2-3", "1.5", "8k", "100001", "99999999999999999999"}) {
    INFO(bad);
    CHECK_REFUSED(parse(bad), "--sizes cannot be");
  }
  CHECK_REFUSED(parse("1-100000"), "give fewer");
}

TEST_CASE("text for people and for shells", "[core]") {
  CHECK(counted(1, "token") == "1 token");
  CHECK(counted(1234567, "token") == "1,234,567 tokens");
  CHECK(with_commas(-123) == "-123");
  CHECK(shell_quoted("a/b.h5") == "a/b.h5");
  CHECK(shell_quoted("it's $x") == R"('it'\''s $x')");
  CHECK(shell_quoted("") == "''");
  CHECK(parse_name<Scoring>(" SigMoid ", "scoring") == Scoring::sigmoid);
  CHECK_REFUSED(parse_name<Scoring>("tanh", "scoring"), "softmax, sigmoid, sqrtsoftplus");
  CHECK(parse_float_dtype("torch.bfloat16", "type") == DType::bf16);
  CHECK_REFUSED(parse_float_dtype("int32", "type"), "bf16, fp16 or fp32");
}

TEST_CASE("the content hash sees every bit, the shape, the type and the boundaries", "[core]") {
  const Matrix zeros(DType::bf16, 3, 3);
  std::vector<Matrix> matrices = {zeros, Matrix(DType::fp16, 3, 3), Matrix(DType::bf16, 1, 9), Matrix()};
  for (size_t bit = 0; bit < 8 * zeros.bytes().size(); ++bit) {
    matrices.emplace_back(zeros).bytes()[bit / 8] = std::byte{1} << bit % 8;
  }
  std::set<std::string> hashes;
  for (const Matrix& matrix : matrices) hashes.insert(ContentHash().add(matrix).hex());
  CHECK(hashes.size() == matrices.size());
  CHECK(ContentHash().add("ab").add("c").hex() != ContentHash().add("a").add("bc").hex());
}

TEST_CASE("an id beyond int32 does not wrap into range", "[core]") {
  Matrix wide(DType::int64, 1, 2);
  wide.row<int64_t>(0)[0] = (int64_t{1} << 32) + 3;
  wide.row<int64_t>(0)[1] = -1;
  CHECK(wide.as_int32() == Matrix::from_integers(1, 2, std::array{INT32_MAX, -1}));
}

TEST_CASE("a file is replaced whole or not at all", "[core]") {
  const TemporaryFolder folder;
  const fs::path path = folder.path() / "results.json";
  write_text_file(path, "old");
  {
    const AtomicFile abandoned(path);
    fs::resize_file(abandoned.temporary_path(), 10);
  }
  require_new_outputs({folder.path() / "other.json"});
  CHECK(read_text_file(path, 100) == "old");
  CHECK(std::distance(fs::directory_iterator(folder.path()), {}) == 1);

  const fs::path link = folder.path() / "link";
  fs::create_symlink(path, link);
  write_text_file(link, "new");
  CHECK(fs::is_symlink(link));
  CHECK(read_text_file(path, 100) == "new");

  CHECK_REFUSED(read_text_file(path, 2), "the limit is");
  CHECK_REFUSED(read_text_file(folder.path() / "absent", 2), "cannot read");
  CHECK_REFUSED(require_new_outputs({folder.path()}), "Name a file");
  CHECK_REFUSED(require_new_outputs({folder.path() / "absent" / "file"}), "cannot write");
}

TEST_CASE("presets are valid, and found in any letter case", "[core]") {
  for (const Preset& preset : presets()) {
    INFO(preset.name);
    CHECK_NOTHROW(validate(preset.spec));
    CHECK(&find_preset(preset.name) == &preset);
  }
  CHECK(describe_shape(find_preset("GPT-OSS-120B").spec) == "H 2880, E 128, k 4, bf16");
  CHECK_THAT(describe_rule(find_preset("deepseek-v3").spec), ContainsSubstring("4 of 8 groups by top2sum"));
  CHECK_REFUSED(find_preset("gpt-5"), "gpt-oss-120b");
}

TEST_CASE("a rule that cannot be followed is refused", "[core]") {
  const auto check = [](int experts, RoutingRule rule) { validate({.hidden = 8, .experts = experts, .rule = rule}); };
  CHECK_NOTHROW(check(1024, {.top_k = 32}));
  CHECK_REFUSED(check(1025, {}), "1025 experts");
  CHECK_REFUSED(check(64, {.top_k = 33}), "top_k is 33");
  CHECK_REFUSED(check(4, {.top_k = 5}), "from 1 to 4");
  CHECK_REFUSED(check(8, {.groups = 3}), "do not divide");
  CHECK_REFUSED(check(8, {.groups = 0}), "do not divide");
  CHECK_REFUSED(check(8, {.groups = 2, .top_groups = 3}), "top_groups is 3");
  CHECK_REFUSED(check(8, {.top_k = 3, .groups = 4}), "the kept groups hold 2 experts");
  CHECK_REFUSED(check(8, {.groups = 8}), "two experts in a group");
  CHECK_REFUSED(check(8, {.epsilon = -1}), "epsilon");
  CHECK_REFUSED(check(8, {.scale = 1e39}), "scale");
}

}  // namespace
}  // namespace routerlab::testing

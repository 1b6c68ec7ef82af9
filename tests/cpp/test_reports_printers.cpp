#include <algorithm>
#include "reports/files/pictures.h"
#include "reports/pages/kernel_table.h"
#include "tests/cpp/catch.h"
#include "tests/cpp/test_reports_samples.h"

using namespace routerlab;
using namespace routerlab::testing;

TEST_CASE("a document prints the same contents in both forms") {
  Document document;
  document.heading(1, "Title");
  document.list({"one", "two"});
  document.folded_heading(2, "Detail");
  document.table({{{"tier"}, {"n", Content::numbers}}, {{{"a"}, {"100"}}, {{"b", Tone::bad}, {"2"}}, {{"c"}}}});
  document.heading(2, "End");
  document.code("x");
  CHECK(
      to_terminal(document, false) ==
      "Title\n=====\n- one\n- two\n\nDetail\n------\ntier    n\n----  ---\na     100\nb       2\nc\n\nEnd\n---\n  x\n");
  CHECK(to_markdown(document) ==
        "## Title\n\n- one\n- two\n\n<details><summary>Detail</summary>\n\n| tier | n |\n| --- | --: |\n| a | 100 |\n"
        "| **b** | 2 |\n| c |  |\n\n</details>\n\n### End\n\n```\nx\n```\n");
  CHECK_THAT(to_terminal(document, true), ContainsSubstring("\x1b[1;31mb\x1b[0m       2"));
}

TEST_CASE("users' text stays text in markdown") {
  Document document;
  document.table({{{"name"}}, {{{"a|b <i> *c* _d_ e_f `g` [h](i) \\ &\nj"}}}});
  document.list({"- not nested", "1. not numbered", "# not a heading"});
  document.code("```\ninside");
  const std::string text = to_markdown(document);
  CHECK_THAT(text, ContainsSubstring(R"(| a\|b &lt;i&gt; \*c\* \_d\_ e_f \`g\` \[h\](i) \\ &amp;<br>j |)"));
  CHECK_THAT(text, ContainsSubstring("- \\- not nested\n- 1\\. not numbered\n- \\# not a heading\n"));
  CHECK_THAT(text, ContainsSubstring("````\n```\ninside\n````\n"));
}

TEST_CASE("control characters and broken UTF-8 are spelt out") {
  CHECK(printable("a\x1b[2Jb\r\xff\xc2\x9b") == R"(a\x1b[2Jb\x0d\xff\xc2\x9b)");
  CHECK(printable("\xe2\x82") == R"(\xe2\x82)");
  CHECK(printable("é路\n") == "é路\n");
  CHECK(display_width("é路") == 3);

  Document document;
  document.heading(1, "\x1b");
  document.paragraph("\x1b");
  document.list({"\x1b"});
  document.code("\x1b");
  document.table({{{"\x1b"}}, {{{"\x1b"}}}});
  CHECK(to_terminal(document, false).find('\x1b') == std::string::npos);
  CHECK(to_markdown(document).find('\x1b') == std::string::npos);
}

TEST_CASE("the terminal form fits its width and loses nothing") {
  const size_t length = GENERATE(1, 20, 49, 50, 99, 250);
  const std::string word(length, 'Q');
  Table table{{{"key"}}, {{{"row"}}}};
  for (const Content content : {Content::words, Content::prose, Content::numbers, Content::prose, Content::words}) {
    table.columns.push_back({"a long title of a column", content});
    table.rows[0].push_back({join({word, word}, " ")});
  }
  Document document;
  document.table(table);
  document.heading(1, word);
  document.paragraph(word + " " + word);
  document.list({word});
  const std::string text = to_terminal(document, false);
  CHECK(widest_line(text) <= terminal_columns);
  CHECK(static_cast<size_t>(std::ranges::count(text, 'Q')) == 14 * length);
}

TEST_CASE("a command stays on one line, to be copied") {
  const std::string command = "router-verify /" + std::string(150, 'Q') + " --tiers mine";
  Document document;
  document.code(command);
  CHECK(to_terminal(document, false) == "  " + command + "\n");
}

TEST_CASE("kernel names lose their least useful parts first") {
  const std::string name = "void at::native::(anonymous namespace)::topk<c10::Half, (bool)1>(void (*)(int), int)";
  CHECK(short_kernel_name(name, 60) == "at::native::topk<c10::Half, (bool)1>");
  CHECK(short_kernel_name(name, 20) == "topk<Half, (bool)1>");
  CHECK(short_kernel_name(name, 12) == "topk<Half...");
  CHECK(short_kernel_name("Memset (Device)", 60) == "Memset (Device)");
}

static size_t times_written(const std::string& svg, const std::string& text) {
  size_t count = 0;
  for (size_t at = 0; (at = svg.find(">" + text + "</text>", at)) != std::string::npos; ++at) ++count;
  return count;
}

TEST_CASE("the roofline labels one point for each M") {
  ProfileResults results = sample_profile();
  results.runs.front().ceilings = Ceilings{3e12, 8e14};
  for (Timing& timing : results.runs.front().timings) {
    timing.flops = 16384 * timing.batch_size;
    timing.bytes = 16384;
  }
  const std::vector<Picture> pictures = pictures_of(results);
  const auto roofline = std::ranges::find(pictures, "roofline-toy.svg", &Picture::file_name);
  REQUIRE(roofline != pictures.end());
  CHECK(times_written(roofline->svg, "M = 1") == 1);
  CHECK(times_written(roofline->svg, "M = 8") == 1);
}

TEST_CASE("the invariance picture names the kernels of each class") {
  TierResult on_gpu = passing_tier("ladder"), on_cpu = passing_tier("host");
  const std::string gate = "void ns::(anonymous namespace)::gate_rows<4>(float*)";
  on_gpu.invariance = {
      {{{64, 128, 8192}, {}, {"jet_sm90_64x8_TN", "jet_sm90_128x8_TN", gate}},
       {{1, 2, 32}, {}, {gate, "void ns::gemv<ns::bf16, 1>(int)", "void ns::gemv<ns::bf16, 2>(int)"}}}};
  on_cpu.invariance = {{{{1, 8192}}}};
  const std::string svg = pictures_of(sample_verify({on_gpu, on_cpu})).at(0).svg;
  CHECK(times_written(svg, "jet_sm90_*_TN") == 1);
  CHECK(times_written(svg, "gemv") == 1);
  CHECK(times_written(svg, "gate_rows") == 2);
  CHECK(svg.find(">gemv<") < svg.find(">gate_rows<"));
  CHECK(times_written(svg, "class 1") == 1);
}

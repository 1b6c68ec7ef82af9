# Run by tests/fuzz/run. Only the parsers are built, so that sanitizers cost a minute and not the whole project.
VPATH = $(addprefix $(REPOSITORY)/,core/support core/tensor fixtures fixtures/formats tests/fuzz)
FLAGS = -std=c++20 -O1 -gline-tables-only -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all
FORMATS = $(basename $(notdir $(wildcard $(REPOSITORY)/fixtures/formats/*.cpp)))
OBJECTS = $(addsuffix .o,fuzz_parsers array_reader attributes files matrix stored text $(FORMATS))

fuzz_parsers: $(OBJECTS)
	clang++ $(FLAGS) $^ -lfmt -lz -o $@

%.o: %.cpp
	clang++ $(FLAGS) -D_GLIBCXX_ASSERTIONS -I$(REPOSITORY) -MMD -c $< -o $@

-include $(OBJECTS:.o=.d)

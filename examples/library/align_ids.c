/* Makes the block-aligned tables for one of two ranks, on the CPU. rl_align takes the same call with device memory. */
#include <routerlab/align.h>
#include <stdio.h>
#include <stdlib.h>

static void require(const char* error) {
  if (!error) return;
  fprintf(stderr, "error: %s\n", error);
  exit(1);
}

int main(void) {
  enum { TOKENS = 4, TOP_K = 2, EXPERTS = 4, BLOCK = 2 };
  int32_t ids[TOKENS][TOP_K] = {{3, 0}, {2, 3}, {-1, -1}, {3, 1}};
  const int32_t expert_map[EXPERTS] = {-1, -1, 0, 1};
  int32_t places = 0;
  rl_align_call call = {.ids = {ids, RL_INT32, TOKENS, TOP_K, TOP_K},
                        .experts = EXPERTS,
                        .block_size = BLOCK,
                        .expert_map = expert_map,
                        .num_tokens_post_pad = &places};

  rl_align_room room;
  require(rl_align_sizes(&call, &room));
  int32_t* memory = malloc((room.places + room.blocks) * sizeof *memory);
  require(memory ? NULL : "out of memory");
  call.sorted_token_ids = (rl_table){memory, room.places};
  call.expert_ids = (rl_table){memory + room.places, room.blocks};
  require(rl_align_on_cpu(&call));

  for (int64_t block = 0; block < places / BLOCK; ++block) {
    const int32_t* pairs = call.sorted_token_ids.data + block * BLOCK;
    printf("local expert %d: pairs %d and %d\n", call.expert_ids.data[block], pairs[0], pairs[1]);
  }
  free(memory);
  return 0;
}

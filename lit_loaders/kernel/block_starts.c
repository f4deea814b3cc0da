// Finds where each block starts, without decoding it. That also shows whether the scan is sound.
//
// A scan without restart markers is cut into equal parts, and one lane skips through each. All but the first start at a
// guess and read nonsense, but Huffman codes fall into step by themselves. From the first block that the true lane
// finds at the same bit, and at the same place in its MCU, everything that the other lane found is right too.
#include "jpeg.h"

enum { LANES = 8, STEPS = 4, LEAST_LANE_BITS = 8192 };
// Only a step's index has to be within the bits that were read. Two steps take 44 bits at most, a DC symbol's 23 and an
// AC symbol's 21, so the third needs no check either.
enum { SPARE_BITS = PEEK_BITS - LONG_BITS, FIRST_COUNT = EXHAUSTED - 1 - SPARE_BITS, UNCHECKED_STEPS = 3 };
enum { MOST_ROUND_BITS = SPARE_BITS + MOST_STEP_BITS, LEAST_ROUNDS = 8 };
// Room for the false blocks before a lane falls into step, and after the scan's end.
enum { SPARE_STARTS = 256 };

typedef struct {
  uint32_t bit, state;  // the state is times MOVE_STATE
  uint32_t end_bit;
  BlockStart *next, *limit;
} Lane;

INLINE void skip_rounds(const Machine *machine, const uint8_t *bytes, Lane *const *chosen, int count,
                        ptrdiff_t rounds) {
  Lane lanes[LANES];
  UNROLL
  for (int n = 0; n < count; n++) lanes[n] = *chosen[n];
  while (rounds--) {
    uint64_t windows[LANES], sums[LANES];
    UNROLL
    for (int n = 0; n < count; n++) {
      windows[n] = peek(bytes, lanes[n].bit);
      sums[n] = lanes[n].state + FIRST_COUNT;
    }
    UNROLL
    for (int step = 0; step < STEPS; step++) {
      UNROLL
      for (int n = 0; n < count; n++) {
        if (step >= UNCHECKED_STEPS && __builtin_expect(sums[n] & EXHAUSTED, 0)) continue;
        uint64_t state = sums[n] >> MOVE_SHIFT;
        int64_t move = machine->skipping[state][windows[n] >> machine->shift[state]];
        sums[n] += move;
        windows[n] <<= move & 63;
      }
    }
    UNROLL
    for (int n = 0; n < count; n++) {
      uint64_t state = sums[n] >> MOVE_SHIFT;
      lanes[n].bit += (sums[n] & MOVE_BITS) - FIRST_COUNT;
      lanes[n].state = machine->next_round[state];
      lanes[n].next->bit = lanes[n].bit, lanes[n].next->state = (uint32_t)state;
      lanes[n].next += machine->has_ended[state];
    }
  }
  UNROLL
  for (int n = 0; n < count; n++) *chosen[n] = lanes[n];
}

static void skip(const Machine *machine, const uint8_t *bytes, Lane *const *lanes, int count, ptrdiff_t rounds) {
  switch (count) {
    case 1: skip_rounds(machine, bytes, lanes, 1, rounds); break;
    case 2: skip_rounds(machine, bytes, lanes, 2, rounds); break;
    case 3: skip_rounds(machine, bytes, lanes, 3, rounds); break;
    case 4: skip_rounds(machine, bytes, lanes, 4, rounds); break;
    case 5: skip_rounds(machine, bytes, lanes, 5, rounds); break;
    case 6: skip_rounds(machine, bytes, lanes, 6, rounds); break;
    case 7: skip_rounds(machine, bytes, lanes, 7, rounds); break;
    default: skip_rounds(machine, bytes, lanes, LANES, rounds);
  }
}

// Takes each lane to its end, or a little further. Fails if there are far more blocks than the frame has.
static bool skip_to_ends(const Machine *machine, Scan scan, Lane *lanes, int count) {
  for (;;) {
    Lane *running[LANES];
    int left = 0;
    ptrdiff_t rounds = PTRDIFF_MAX;
    for (Lane *lane = lanes; lane < lanes + count; lane++) {
      if (lane->bit >= lane->end_bit) continue;
      running[left++] = lane;
      rounds = MIN(rounds, (ptrdiff_t)((lane->end_bit - lane->bit) / MOST_ROUND_BITS + LEAST_ROUNDS));
      rounds = MIN(rounds, lane->limit - lane->next);
    }
    if (!left || !rounds) return !left;
    skip(machine, scan.bytes, running, left, rounds);
  }
}

// Takes the true lane on until it meets one of the starts that `other` found, and then gives it the rest of those.
static bool join(const Machine *machine, Scan scan, Lane *true_lane, const Lane *other, const BlockStart *found) {
  while (true_lane->bit < scan.bits) {
    BlockStart last = true_lane->next[-1];
    while (found < other->next && found->bit < last.bit) found++;
    if (found == other->next) break;
    if (found->bit == last.bit && found->state / STATES == last.state / STATES) {
      ptrdiff_t count = other->next - (found + 1);
      if (count > true_lane->limit - true_lane->next) return false;
      memcpy(true_lane->next, found + 1, count * sizeof *found);
      true_lane->next += count, true_lane->bit = other->bit, true_lane->state = other->state;
      break;
    }
    if (true_lane->next == true_lane->limit) return false;
    skip(machine, scan.bytes, &true_lane, 1, 1);
  }
  return true;
}

// Whether each block ended as a block may, and the last one left no more than the bits that pad a byte.
static bool ends_well(const BlockStart *ends, size_t blocks, uint32_t end_bit) {
  // This is the machine's `is_bad` as arithmetic, which can be vectorised.
  unsigned is_bad = 0;
  for (size_t block = 0; block < blocks; block++) {
    uint16_t state = (uint16_t)ends[block].state % STATES;
    is_bad |= (state != FULL) & ((uint16_t)(state - (ENDED + 1)) >= FULL);
  }
  return !is_bad && end_bit - ends[blocks - 1].bit < 8;
}

const BlockStart *find_block_starts(Scan scan, const Frame *frame, const Machine *machine, Buffer *buffer) {
  size_t blocks = (size_t)frame->mcu_rows * frame->mcu_columns * frame->mcu_blocks, room = blocks + SPARE_STARTS;
  int count = MIN(LANES, (int)(scan.bits / LEAST_LANE_BITS) + 1);
  BlockStart *starts = reserve(buffer, count * room * sizeof *starts);
  if (!starts) return NULL;

  Lane lanes[LANES];
  for (int n = 0; n < count; n++)
    lanes[n] = (Lane){.bit = n ? lanes[n - 1].end_bit : 0,
                      .end_bit = (uint32_t)((uint64_t)scan.bits * (n + 1) / count),
                      .next = starts + n * room,
                      .limit = starts + (n + 1) * room};
  *lanes[0].next++ = (BlockStart){0, ENDED + 1};
  if (!skip_to_ends(machine, scan, lanes, count)) return NULL;
  for (int n = 1; n < count; n++)
    if (!join(machine, scan, &lanes[0], &lanes[n], starts + n * room)) return NULL;
  lanes[0].end_bit = scan.bits;
  if (!skip_to_ends(machine, scan, lanes, 1) || lanes[0].next <= starts + blocks) return NULL;

  return ends_well(starts + 1, blocks, scan.bits) ? starts : NULL;
}

bool runs_are_sound(Scan scan, const Frame *frame, const Machine *machine, const Run *runs, int count, Buffer *buffer) {
  size_t room = (size_t)frame->restart_interval * frame->mcu_blocks + SPARE_STARTS;
  BlockStart *starts = reserve(buffer, LANES * room * sizeof *starts);
  if (!starts) return false;
  for (int used; (used = MIN(LANES, count)); runs += used, count -= used) {
    Lane lanes[LANES];
    for (int n = 0; n < used; n++)
      lanes[n] = (Lane){runs[n].start_bit, 0, runs[n].end_bit, starts + n * room, starts + (n + 1) * room};
    if (!skip_to_ends(machine, scan, lanes, used)) return false;
    for (int n = 0; n < used; n++) {
      size_t blocks = (size_t)runs[n].mcus * frame->mcu_blocks;
      const BlockStart *found = starts + n * room;
      if (lanes[n].next < found + blocks || !ends_well(found, blocks, runs[n].end_bit)) return false;
    }
  }
  return true;
}

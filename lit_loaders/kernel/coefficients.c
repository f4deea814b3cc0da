// Decodes runs of MCUs, several at once, and passes the blocks that are wanted to the inverse DCT.
#include "jpeg.h"

enum { LANES = 4, STEPS = 4 };
// A step's whole symbol has to be within the bits that were read.
enum { SPARE_BITS = PEEK_BITS - MOST_STEP_BITS, FIRST_COUNT = EXHAUSTED - 1 - SPARE_BITS, UNCHECKED_STEPS = 2 };
// A lane decodes this many blocks before they are transformed, so that they stay in the first-level cache.
enum { CHUNK_BLOCKS = 48 };
_Static_assert(CHUNK_BLOCKS * BLOCK * 4 + 8 <= SCAN_PADDING, "a chunk may start at the scan's end");

typedef struct {
  uint32_t bit, state;  // the state is times MOVE_STATE
  int16_t *block, *stop;
  int16_t *chunk;
  Run run;  // what is left of it, the present chunk included
} Lane;

// Decodes until a lane has filled its chunk. A step without a value writes to the next block's DC, which comes later.
INLINE bool decode_rounds(const Machine *machine, const uint8_t *bytes, Lane *lanes, int count) {
  bool is_full = false, is_bad = false;
  while (!is_full) {
    uint64_t windows[LANES], sums[LANES];
    int16_t *blocks[LANES];
    UNROLL
    for (int n = 0; n < count; n++) {
      windows[n] = peek(bytes, lanes[n].bit);
      sums[n] = lanes[n].state + FIRST_COUNT;
      blocks[n] = lanes[n].block;
    }
    UNROLL
    for (int step = 0; step < STEPS; step++) {
      UNROLL
      for (int n = 0; n < count; n++) {
        if (step >= UNCHECKED_STEPS && __builtin_expect(sums[n] & EXHAUSTED, 0)) continue;
        uint64_t state = sums[n] >> MOVE_SHIFT;
        const int16_t *entry = machine->decoding[state] + (windows[n] >> machine->shift[state]);
        int64_t move = *entry;
        int16_t value = value_of(windows[n], entry);
        sums[n] += move;
        windows[n] <<= move & 63;
        blocks[n][machine->slot[sums[n] >> MOVE_SHIFT]] = value;
      }
    }
    UNROLL
    for (int n = 0; n < count; n++) {
      uint64_t state = sums[n] >> MOVE_SHIFT;
      lanes[n].bit += (sums[n] & MOVE_BITS) - FIRST_COUNT;
      lanes[n].state = machine->next_round[state];
      lanes[n].block = blocks[n] + BLOCK * machine->has_ended[state];
      is_bad |= machine->is_bad[state];
      is_full |= lanes[n].block == lanes[n].stop;
    }
  }
  return !is_bad;
}

static __attribute__((noinline)) bool decode(const Machine *machine, const uint8_t *bytes, Lane *lanes, int count) {
  switch (count) {
    case 1: return decode_rounds(machine, bytes, lanes, 1);
    case 2: return decode_rounds(machine, bytes, lanes, 2);
    case 3: return decode_rounds(machine, bytes, lanes, 3);
    default: return decode_rounds(machine, bytes, lanes, LANES);
  }
}

static void start_chunk(Lane *lane, const Frame *frame) {
  lane->block = lane->chunk;
  lane->stop = lane->chunk + BLOCK * MIN(CHUNK_BLOCKS, lane->run.mcus * frame->mcu_blocks);
}

static void start_run(Lane *lane, const Frame *frame, const Run *run) {
  lane->run = *run, lane->bit = run->start_bit, lane->state = 0;
  start_chunk(lane, frame);
}

// Lists a block for the inverse DCT, once its DC difference has been made a value.
INLINE Block listed(int16_t *coefficients, Run *run, const Frame *frame, int component, uint8_t *out) {
  coefficients[0] = run->dc[component] += coefficients[0];
  return (Block){coefficients, frame->component[component].quantisers, out};
}

// Transforms the chunk's blocks that are within the planes, and leaves all of it cleared.
static void finish_chunk(Lane *lane, const Frame *frame, const Planes *planes) {
  Block luma[CHUNK_BLOCKS], chroma[CHUNK_BLOCKS];
  int lumas = 0, chromas = 0;
  Run run = lane->run;
  for (int16_t *block = lane->chunk; block < lane->stop; run.mcus--) {
    Box box = planes->mcus;
    if (run.row < box.top || run.row >= box.bottom || run.column < box.left || run.column >= box.right) {
      for (int number = 0; number < frame->mcu_blocks; number++, block += BLOCK) {
        run.dc[component_of(frame, number)] += block[0];
        memset(block, 0, BLOCK * sizeof *block);
      }
    } else {
      ptrdiff_t row = run.row - box.top, column = run.column - box.left;
      for (ptrdiff_t y = row * frame->luma_down; y < (row + 1) * frame->luma_down; y++)
        for (ptrdiff_t x = column * frame->luma_across; x < (column + 1) * frame->luma_across; x++, block += BLOCK) {
          ptrdiff_t at = y * planes->block_height[0] * planes->stride[0] + x * planes->block_width[0];
          luma[lumas++] = listed(block, &run, frame, 0, planes->first[0] + at);
        }
      ptrdiff_t at = row * planes->block_height[1] * planes->stride[1] + column * planes->block_width[1];
      for (int component = 1; component < frame->components; component++, block += BLOCK) {
        if (component < planes->count)
          chroma[chromas++] = listed(block, &run, frame, component, planes->first[component] + at);
        else
          memset(block, 0, BLOCK * sizeof *block);
      }
    }
    if (++run.column == frame->mcu_columns) run.column = 0, run.row++;
  }
  lane->run = run;
  inverse_dct(luma, lumas, planes->stride[0], planes->block_height[0], planes->block_width[0]);
  inverse_dct(chroma, chromas, planes->stride[1], planes->block_height[1], planes->block_width[1]);
}

bool decode_runs(Scan scan, const Frame *frame, const Machine *machine, const Run *runs, int count,
                 const Planes *planes) {
  _Alignas(64) int16_t chunks[LANES][(CHUNK_BLOCKS + 1) * BLOCK] = {0};
  Lane lanes[LANES];
  int running = MIN(LANES, count), started = 0;
  for (; started < running; started++) {
    lanes[started].chunk = chunks[started];
    start_run(&lanes[started], frame, &runs[started]);
  }
  while (running) {
    if (!decode(machine, scan.bytes, lanes, running)) return false;
    for (int n = running - 1; n >= 0; n--) {
      Lane *lane = &lanes[n];
      if (lane->block < lane->stop) continue;
      if (lane->bit > lane->run.end_bit) return false;
      finish_chunk(lane, frame, planes);
      if (lane->run.mcus)
        start_chunk(lane, frame);
      else if (lane->run.end_bit - lane->bit >= 8)  // more than the bits that pad a byte
        return false;
      else if (started < count)
        start_run(lane, frame, &runs[started++]);
      else
        *lane = lanes[--running];
    }
  }
  return true;
}

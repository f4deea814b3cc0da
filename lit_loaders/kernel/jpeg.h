// What the stages of JPEG decoding pass to each other.
#ifndef JPEG_H
#define JPEG_H

#include "kernel.h"

enum { MOST_COMPONENTS = 3, MOST_MCU_BLOCKS = 6, BLOCK = 64 };

typedef struct {
  const uint8_t *dc_table, *ac_table;  // as in the file: 16 counts, and then the symbols
  int16_t quantisers[BLOCK];           // in the order of IDCT_SLOT
} Component;

// A baseline frame with one scan. An MCU is `luma_across` x `luma_down` blocks of Y, then one each of Cb and Cr.
typedef struct {
  int height, width, components;
  Component component[MOST_COMPONENTS];
  int luma_across, luma_down, mcu_blocks, mcu_rows, mcu_columns;
  int restart_interval;
  bool is_tiled;  // a pack has checksums, so the intervals outside the box need no check
  const uint8_t *scan, *file_end;
} Frame;

INLINE int component_of(const Frame *frame, int block) {
  return MAX(0, block - frame->luma_across * frame->luma_down + 1);
}

// Huffman decoding is a state machine without branches, so that a core can run several lanes of it at once. A state is
// a block of the MCU, times STATES, plus one of these, where k counts the block's coefficients so far:
enum {
  FULL = 64,           // k alone: a symbol is next, up to FULL. Beyond it, a run has left the block
  ENDED = 80,          // ENDED + k: the block has had its end-of-block symbol
  IN_LONG_CODE = 160,  // IN_LONG_CODE + k: the ones that start a long code have been read
  BAD_CODE = 224,      // BAD_CODE + k
  STATES = 288,
};

// A step looks up a move, which is (change of state) * MOVE_STATE + (bits to consume), so one addition applies both.
// A round is a few steps on one read of the scan. Once its block has ended, a lane stands still until the next round.
enum { MOVE_SHIFT = 7, MOVE_STATE = 1 << MOVE_SHIFT, MOVE_BITS = MOVE_STATE - 1 };
enum { PEEK_BITS = 57, MOST_STEP_BITS = 23 };
// A lane starts its count of bits so high that this bit comes on when the read has too few left for a further step.
enum { EXHAUSTED = 64 };

enum { SHORT_BITS = 11, LONG_BITS = 13 };
// Each move has a bias, this many entries further on. Added to the bits that the move consumes, it gives their value.
enum { BIAS = (1 << SHORT_BITS) + (1 << LONG_BITS) + 64 };

typedef struct {
  int16_t entries[2 * BIAS];         // the moves for short codes, for the rest of long codes, and for standing still
  int16_t several[1 << SHORT_BITS];  // moves over as many short symbols as the bits show, without their values
  int short_bits, long_bits;
} Table;

enum { ALL_STATES = MOST_MCU_BLOCKS * STATES };

typedef struct {
  const int16_t *decoding[ALL_STATES];  // the moves for one symbol at a time
  const int16_t *skipping[ALL_STATES];  // the moves for several, where the block cannot end among them
  uint8_t shift[ALL_STATES];            // 64 less the bits that index these
  uint8_t slot[ALL_STATES];             // where the value goes that led to this state; BLOCK if there was none
  uint8_t has_ended[ALL_STATES], is_bad[ALL_STATES];
  uint32_t next_round[ALL_STATES];  // the state that the next round starts in, times MOVE_STATE
  Table tables[2 * MOST_COMPONENTS];
} Machine;

// The scan without its stuffed bytes and markers. Lanes may read SCAN_PADDING bytes past its end.
typedef struct {
  const uint8_t *bytes;
  uint32_t bits;
} Scan;
enum { SCAN_PADDING = 12800 };

// The next PEEK_BITS or more, from the top bit down.
INLINE uint64_t peek(const uint8_t *bytes, uint32_t bit) {
  uint64_t word;
  memcpy(&word, bytes + (bit >> 3), sizeof word);
  return __builtin_bswap64(word) << (bit & 7);
}

// The value of the symbol at the top of `window`. `entry` points to its move.
INLINE int16_t value_of(uint64_t window, const int16_t *entry) {
  return (int16_t)((window >> (-*entry & 63)) + (uint16_t)entry[BIAS]);
}

// Where a block starts, and the state in which the one before it ended.
typedef struct {
  uint32_t bit, state;
} BlockStart;

// Consecutive MCUs that can be decoded on their own.
typedef struct {
  uint32_t start_bit, end_bit;
  int row, column, mcus;
  int16_t dc[MOST_COMPONENTS];
} Run;

// The decoded samples of a box of MCUs. In the arrays of two, the first is for Y, and the second for Cb and Cr.
typedef struct {
  Box mcus;
  int count;  // 1 where Y alone is wanted
  uint8_t *first[MOST_COMPONENTS];
  ptrdiff_t stride[2];
  int block_height[2], block_width[2];  // 8, or less when shrunk
} Planes;

// A block that waits for its inverse DCT.
typedef struct {
  int16_t *coefficients;
  const int16_t *quantisers;
  uint8_t *out;
} Block;

// Where idct.c wants each coefficient, in the file's zigzag order.
extern const uint8_t IDCT_SLOT[BLOCK];

bool read_header(Frame *frame, const uint8_t *data, size_t size);
bool build_machine(Machine *machine, const Frame *frame);

typedef struct {
  Buffer scan, starts, runs;
} ScanBuffers;

// Fills in the scan, and returns the number of runs that cover `mcus`. They are in `buffers->runs`. 0 is a refusal.
int find_runs(Scan *scan, const Frame *frame, const Machine *machine, Box mcus, ScanBuffers *buffers);
// The start of every block, and the end of the last. NULL unless the scan holds exactly the frame's blocks.
const BlockStart *find_block_starts(Scan scan, const Frame *frame, const Machine *machine, Buffer *buffer);
// Whether each restart interval holds exactly its blocks.
bool runs_are_sound(Scan scan, const Frame *frame, const Machine *machine, const Run *runs, int count, Buffer *buffer);
bool decode_runs(Scan scan, const Frame *frame, const Machine *machine, const Run *runs, int count,
                 const Planes *planes);
// Transforms blocks into `height` x `width` samples each, and clears their coefficients.
void inverse_dct(const Block *blocks, int count, ptrdiff_t stride, int height, int width);
// Writes `box`, whose left edge is even, with four bytes a pixel. `line` has room for as many, and SLACK.
void convert_colour(const Frame *frame, const Planes *planes, int shrink, Box box, uint8_t *out, ptrdiff_t stride,
                    uint8_t *line);

#endif

// Removes the scan's byte stuffing, and finds the runs of MCUs that a box needs.
#include "jpeg.h"
#include "vector.h"

enum { RST0 = 0xD0, EOI = 0xD9 };
// Positions are counted in bits, in 32 bits.
enum { MOST_SCAN_BYTES = 1 << 28 };

// Copies whole vectors of the scan until it is near `last`, or at a 0xFF that the caller has to look at.
INLINE void copy_vectors(const uint8_t **source, const uint8_t *last, uint8_t **target) {
  const uint8_t *from = *source;
  uint8_t *to = *target;
#ifdef KERNEL_AVX512
  // The byte after each 0xFF is dropped, so only a marker ends the loop.
  for (; last - from >= VECTOR_BYTES; from += VECTOR_BYTES) {
    Vector next = load(from);
    uint64_t markers = _mm512_mask_test_epi8_mask(mark_ff(next), load(from + 1), load(from + 1));
    uint64_t kept = ~mark_ff(load(from - 1));
    store(to, _mm512_maskz_compress_epi8(kept, next));
    if (markers) {
      to += __builtin_popcountll(_bzhi_u64(kept, __builtin_ctzll(markers)));
      from += __builtin_ctzll(markers);
      break;
    }
    to += __builtin_popcountll(kept);
  }
  if (from > *source && from[-1] == 0xFF) from++;
#else
  for (; last - from >= VECTOR_BYTES; from += VECTOR_BYTES, to += VECTOR_BYTES) {
    Vector next = load(from);
    int plain = find_ff(next);
    store(to, next);
    if (plain == VECTOR_BYTES) continue;
    from += plain, to += plain;
    break;
  }
#endif
  *source = from;
  *target = to;
}

// Copies the scan, and notes the bit at which each of its restart intervals ends.
static bool unstuff(const Frame *frame, uint8_t *bytes, uint32_t *ends, int intervals) {
  const uint8_t *from = frame->scan, *last = frame->file_end - 1;
  uint8_t *to = bytes;
  for (int interval = 0; interval < intervals;) {
    copy_vectors(&from, last, &to);
    while (from < last && *from != 0xFF) *to++ = *from++;
    if (from >= last) return false;
    *to = *from++;
    if (*from == 0) {
      from++, to++;
      continue;
    }
    while (*from == 0xFF && from < last) from++;  // a marker may have fill bytes before it
    if (*from++ != (interval == intervals - 1 ? EOI : RST0 + interval % 8)) return false;
    ends[interval++] = 8 * (uint32_t)(to - bytes);
  }
  memset(to, 0, SCAN_PADDING);
  return true;
}

static Run interval_as_run(const Frame *frame, const uint32_t *ends, int interval) {
  int first = interval * frame->restart_interval, columns = frame->mcu_columns;
  return (Run){.start_bit = interval ? ends[interval - 1] : 0,
               .end_bit = ends[interval],
               .row = first / columns,
               .column = first % columns,
               .mcus = MIN(frame->restart_interval, frame->mcu_rows * columns - first)};
}

// A restart interval is a run as it is. It is decoded whole, so that its length can be checked.
static int runs_of_intervals(Run *runs, const Frame *frame, const uint32_t *ends, Box mcus) {
  int count = 0, interval = 0, length = frame->restart_interval, columns = frame->mcu_columns;
  for (int row = mcus.top; row < mcus.bottom; row++) {
    interval = MAX(interval, (row * columns + mcus.left) / length);
    while (interval * length < row * columns + mcus.right) runs[count++] = interval_as_run(frame, ends, interval++);
  }
  return count;
}

// Puts the intervals that are not among the first `count` runs after those.
static void add_other_intervals(Run *runs, int count, const Frame *frame, const uint32_t *ends, int intervals) {
  Run *others = runs + count;
  for (int interval = 0, needed = 0; interval < intervals; interval++) {
    Run run = interval_as_run(frame, ends, interval);
    if (needed < count && runs[needed].row == run.row && runs[needed].column == run.column)
      needed++;
    else
      *others++ = run;
  }
}

// The difference between a block's DC coefficient and the one before.
INLINE int16_t dc_difference(const Machine *machine, int state, uint64_t window) {
  const int16_t *entry = machine->decoding[state] + (window >> machine->shift[state]);
  if (*entry >> MOVE_SHIFT == IN_LONG_CODE) {
    window <<= *entry & 63;
    entry = machine->decoding[state + IN_LONG_CODE] + (window >> machine->shift[state + IN_LONG_CODE]);
  }
  return value_of(window, entry);
}

// Each row of the box is a run. It starts from the sums of all DC differences before it.
static int runs_of_rows(Run *runs, Scan scan, const Frame *frame, const Machine *machine, const BlockStart *starts,
                        Box mcus) {
  int blocks = frame->mcu_blocks, summed = 0;
  Run run = {.column = mcus.left, .mcus = mcus.right - mcus.left};
  for (run.row = mcus.top; run.row < mcus.bottom; run.row++) {
    int first = (run.row * frame->mcu_columns + mcus.left) * blocks;
    for (int block = 0; block < blocks; block++) {
      uint32_t sum = 0;
      for (int at = summed + block; at < first; at += blocks)
        sum += (uint16_t)dc_difference(machine, block * STATES, peek(scan.bytes, starts[at].bit));
      run.dc[component_of(frame, block)] += (int16_t)sum;
    }
    summed = first;
    run.start_bit = starts[first].bit, run.end_bit = starts[first + run.mcus * blocks].bit;
    runs[run.row - mcus.top] = run;
  }
  return mcus.bottom - mcus.top;
}

int find_runs(Scan *scan, const Frame *frame, const Machine *machine, Box mcus, ScanBuffers *buffers) {
  ptrdiff_t size = frame->file_end - frame->scan;
  int all_mcus = frame->mcu_rows * frame->mcu_columns;
  int intervals = frame->restart_interval ? divide_up(all_mcus, frame->restart_interval) : 1;
  // A block takes two bits or more, and a marker two bytes. So a false size cannot make a small file take much memory.
  if (size > MOST_SCAN_BYTES || all_mcus * frame->mcu_blocks / 4 > size || intervals > size / 2) return 0;

  uint32_t *ends = reserve(&buffers->scan, intervals * sizeof *ends + size + SCAN_PADDING);
  Run *runs = reserve(&buffers->runs, MAX(intervals, frame->mcu_rows) * sizeof *runs);
  if (!ends || !runs || !unstuff(frame, (uint8_t *)(ends + intervals), ends, intervals)) return 0;
  *scan = (Scan){(uint8_t *)(ends + intervals), ends[intervals - 1]};
  if (intervals > 1) {
    int count = runs_of_intervals(runs, frame, ends, mcus);
    if (frame->is_tiled) return count;
    add_other_intervals(runs, count, frame, ends, intervals);
    return runs_are_sound(*scan, frame, machine, runs + count, intervals - count, &buffers->starts) ? count : 0;
  }
  const BlockStart *starts = find_block_starts(*scan, frame, machine, &buffers->starts);
  return starts ? runs_of_rows(runs, *scan, frame, machine, starts, mcus) : 0;
}

// Reads the markers before the scan (ITU T.81, annex B). Anything but a plain baseline file is declined.
#include "jpeg.h"

enum { SOF0 = 0xC0, SOF1 = 0xC1, DHT = 0xC4, SOI = 0xD8, SOS = 0xDA, DQT = 0xDB, DRI = 0xDD };
enum { APP0 = 0xE0, APP14 = 0xEE, APP15 = 0xEF, COM = 0xFE };
enum { TABLE_IDS = 4, LONGEST_SIDE = 65500 };

// The segments that the scan's header refers to.
typedef struct {
  const uint8_t *quantisers[TABLE_IDS];  // each from its byte of precision and id
  const uint8_t *huffman[2][TABLE_IDS];
  const uint8_t *components;  // the frame's: id, sampling factors and quantiser id for each
  bool is_not_ycbcr;
} Segments;

static int read16(const uint8_t *at) { return at[0] << 8 | at[1]; }

static bool read_quantisers(Segments *segments, const uint8_t *at, int left) {
  while (left > 0) {
    int is_wide = *at >> 4, id = *at & 15, size = 1 + BLOCK * (1 + is_wide);
    if (is_wide > 1 || id >= TABLE_IDS || size > left) return false;
    segments->quantisers[id] = at;
    at += size, left -= size;
  }
  return true;
}

static bool read_huffman_tables(Segments *segments, const uint8_t *at, int left) {
  while (left > 16) {
    int is_ac = *at >> 4, id = *at & 15, symbols = 0;
    for (int length = 1; length <= 16; length++) symbols += at[length];
    if (is_ac > 1 || id >= TABLE_IDS || symbols > 256 || 17 + symbols > left) return false;
    segments->huffman[is_ac][id] = at + 1;
    at += 17 + symbols, left -= 17 + symbols;
  }
  return left == 0;
}

static bool read_frame(Frame *frame, Segments *segments, const uint8_t *at, int size) {
  if (segments->components || size < 6 || at[0] != 8 || (at[5] != 1 && at[5] != 3) || size != 6 + 3 * at[5])
    return false;
  frame->height = read16(at + 1), frame->width = read16(at + 3), frame->components = at[5];
  if (MIN(frame->height, frame->width) < 1 || MAX(frame->height, frame->width) > LONGEST_SIDE) return false;

  const uint8_t *list = segments->components = at + 6;
  int sampling = list[1];
  if (sampling != 0x11 && sampling != 0x21 && sampling != 0x22) return false;
  if (frame->components == 1) {
    sampling = 0x11;  // a lone component is not interleaved, whatever its factors
  } else {
    if (list[4] != 0x11 || list[7] != 0x11 || list[0] == list[3] || list[0] == list[6] || list[3] == list[6])
      return false;
    segments->is_not_ycbcr |= list[0] == 'R';
  }
  frame->luma_across = sampling >> 4, frame->luma_down = sampling & 15;
  frame->mcu_blocks = frame->luma_across * frame->luma_down + frame->components - 1;
  frame->mcu_rows = divide_up(frame->height, 8 * frame->luma_down);
  frame->mcu_columns = divide_up(frame->width, 8 * frame->luma_across);
  return true;
}

static bool read_scan_header(Frame *frame, const Segments *segments, const uint8_t *at, int size) {
  if (!segments->components || size != 4 + 2 * frame->components || at[0] != frame->components) return false;
  for (int number = 0; number < frame->components; number++) {
    const uint8_t *in_frame = segments->components + 3 * number, *in_scan = at + 1 + 2 * number;
    int dc = in_scan[1] >> 4, ac = in_scan[1] & 15;
    if (in_scan[0] != in_frame[0] || dc >= TABLE_IDS || ac >= TABLE_IDS || in_frame[2] >= TABLE_IDS) return false;

    Component *component = &frame->component[number];
    const uint8_t *table = segments->quantisers[in_frame[2]];
    component->dc_table = segments->huffman[0][dc], component->ac_table = segments->huffman[1][ac];
    if (!table || !component->dc_table || !component->ac_table) return false;
    for (int k = 0; k < BLOCK; k++)
      component->quantisers[IDCT_SLOT[k]] = (int16_t)(*table >> 4 ? read16(table + 1 + 2 * k) : table[1 + k]);
  }
  frame->scan = at + size;
  bool has_all_coefficients = at[size - 3] == 0 && at[size - 2] == 63 && at[size - 1] == 0;
  return has_all_coefficients && (frame->components == 1 || !segments->is_not_ycbcr);
}

bool read_header(Frame *frame, const uint8_t *data, size_t size) {
  if (size < 2 || data[0] != 0xFF || data[1] != SOI) return false;
  Segments segments = {0};
  frame->restart_interval = 0, frame->file_end = data + size;
  for (const uint8_t *at = data + 2; frame->file_end - at >= 4 && at[0] == 0xFF;) {
    if (at[1] == 0xFF) {  // a fill byte
      at++;
      continue;
    }
    int marker = at[1], length = read16(at + 2) - 2;
    const uint8_t *body = at + 4;
    if (length < 0 || length > frame->file_end - body) return false;
    at = body + length;

    if (marker == SOS) return read_scan_header(frame, &segments, body, length);
    if (marker == SOF0 || marker == SOF1) {
      if (!read_frame(frame, &segments, body, length)) return false;
    } else if (marker == DQT) {
      if (!read_quantisers(&segments, body, length)) return false;
    } else if (marker == DHT) {
      if (!read_huffman_tables(&segments, body, length)) return false;
    } else if (marker == DRI && length == 2) {
      frame->restart_interval = read16(body);
    } else if (marker == APP14 && length >= 12 && !memcmp(body, "Adobe", 5)) {
      segments.is_not_ycbcr |= body[11] != 1;
    } else if ((marker < APP0 || marker > APP15) && marker != COM) {
      return false;
    }
  }
  return false;
}

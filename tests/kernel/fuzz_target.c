// libFuzzer's target. An input is CHOICES bytes that make up a request, and then a JPEG. Its bytes also serve as
// pixels and as the arguments of operations.
#include <stdlib.h>

#include "jpeg.h"

enum { CHOICES = 16, OPERATION_BYTES = 64, MOST_PIXELS = 1 << 22 };

static Axis choose_axis(const uint8_t *choices, int side) {
  int start = choices[0] * side / 256, stop = side - choices[1] * (side - start) / 256;
  int resized = 1 + choices[2] % 96, offset = choices[3] * resized / 256;
  return (Axis){start, stop, resized, offset, resized - offset - choices[4] * (resized - offset) / 256};
}

// Renders twice, after other work in the same workspace. A difference would show a read of stale memory.
static void render_twice(Request request, Request between) {
  static void *workspace;
  if (!workspace) workspace = lit_open_workspace();
  Request requests[3] = {request, between, request};
  size_t size = 0;
  for (int n = 0; n < 3; n++) {
    size = (size_t)requests[n].down.length * requests[n].across.length * requests[n].channels;
    requests[n].out = calloc(size, 1);
  }
  lit_render(workspace, requests, 3);
  if (requests[0].done != requests[2].done || memcmp(requests[0].out, requests[2].out, size)) abort();
  for (int n = 0; n < 3; n++) free(requests[n].out);
}

// Most raw bytes would be declined, or lie outside the image. So unless `is_raw`, they are scaled to the usual ranges.
static Operation choose_operation(const uint8_t *bytes, bool is_raw) {
  Operation operation = {.kind = bytes[0] % (WARP + 2)};
  const int8_t *values = (const int8_t *)bytes + 1;
  memcpy(operation.tables, values, OPERATION_BYTES - 1);
  if (operation.kind == WARP) {
    operation.warp.height = bytes[49] % 80, operation.warp.width = bytes[50] % 80,
    operation.warp.filter = bytes[51] % 4;
    for (int n = 0; n < 6 && !is_raw; n++) operation.warp.matrix[n] = values[n] / (n % 3 == 2 ? 4.0 : 64.0);
  } else if (is_raw) {
    return operation;
  } else if (operation.kind == BOX_BLUR) {
    operation.box_blur = (BoxBlur){{bytes[1] / 4.0f, bytes[2] / 16.0f}, bytes[3] % 4};
  } else if (operation.kind == GAUSSIAN_BLUR) {
    operation.gaussian_blur = (GaussianBlur){.radius = {bytes[1] % 65, bytes[2] % 16}};
    for (int n = 0; n < 32; n++) operation.gaussian_blur.weights[n % 2][n / 2] = bytes[3 + n] / 255.0f;
  } else if (operation.kind != LOOK_UP && operation.kind != HUE) {
    operation.factor = values[0] / 16.0f;
  }
  return operation;
}

// Applies a chain twice, with another between. A difference would show a read of stale memory.
static void apply_twice(const uint8_t *choices, const uint8_t *data, size_t size) {
  static void *workspace;
  if (!workspace) workspace = lit_open_workspace();
  Chain chain = {.channels = choices[0] & 1 ? 1 : 3, .width = 1 + choices[1] % 42, .count = 1 + choices[2] % 2};
  chain.height = (int)MIN(1u + choices[3] % 70, size / (chain.width * chain.channels));
  chain.pixels = data + size - chain.height * chain.width * chain.channels;  // so that an overrun leaves the input

  Operation operations[2];
  int height = chain.height, width = chain.width, channels = chain.channels;
  for (int n = 0; n < chain.count; n++) {
    operations[n] = choose_operation(data + size - (n + 1) * OPERATION_BYTES, choices[4 + n] < 64);
    if (operations[n].kind == WARP) height = operations[n].warp.height, width = operations[n].warp.width;
    if (operations[n].kind == TO_GREY) channels = 1;
    if (operations[n].kind == TO_RGB) channels = 3;
  }
  chain.out_bytes = height * width * channels;
  uint8_t *outs[3];
  for (int n = 0; n < 3; n++) {
    Chain turn = chain;
    turn.pixels = n == 1 ? data : chain.pixels;
    turn.out = outs[n] = calloc(MAX(chain.out_bytes, 1), 1);
    lit_apply(workspace, &turn, (const char *)operations);
  }
  if (memcmp(outs[0], outs[2], chain.out_bytes)) abort();
  for (int n = 0; n < 3; n++) free(outs[n]);

  uint32_t counts[3 * 256];
  int count = chain.height * chain.width;
  Scaling scalings[3] = {{1, 0, 0, 1}, {1, 0, 0, 1}, {1, 0, 0, 1}};
  float *floats = malloc(count * chain.channels * sizeof *floats);
  lit_histogram(chain.pixels, count, chain.channels, counts);
  lit_to_floats(chain.pixels, count, chain.channels, scalings, choices[6] & 1, floats);
  if (!lit_are_floats_of(chain.pixels, count, chain.channels, scalings, choices[6] & 1, floats)) abort();
  free(floats);
}

int LLVMFuzzerTestOneInput(const uint8_t *choices, size_t size) {
  if (size < CHOICES + 128) return 0;
  const uint8_t *data = choices + CHOICES;
  size -= CHOICES;
  apply_twice(choices, data, size);
  Request common = {
      .data = data, .shrink = 1 << choices[10] % 4, .bicubic = choices[11] & 1, .flip = choices[11] >> 1 & 1};

  Request pixels = common;
  pixels.channels = 1 + choices[12] % 6, pixels.width = 1 + choices[13] % 20;
  pixels.channel_stride = 1, pixels.pixel_stride = pixels.channels, pixels.row_stride = pixels.width * pixels.channels;
  pixels.height = (int)MIN(64, size / pixels.row_stride);
  pixels.data += size - pixels.height * pixels.row_stride;  // so that an overrun leaves the input
  pixels.down = choose_axis(choices, pixels.height * pixels.shrink);
  pixels.across = choose_axis(choices + 5, pixels.width * pixels.shrink);

  Frame frame;
  if (!read_header(&frame, data, size) || (int64_t)frame.height * frame.width > MOST_PIXELS) return 0;
  Request jpeg = common;
  int width = MAX(1, frame.width - choices[15] % 64 * (choices[15] >= 192));  // as in a tiled JPEG
  jpeg.jpeg_bytes = (int64_t)size, jpeg.orientation = 1 + choices[14] % 8, jpeg.channels = choices[14] & 8 ? 1 : 3;
  jpeg.height = jpeg.orientation > 4 ? width : frame.height, jpeg.width = jpeg.orientation > 4 ? frame.height : width;
  jpeg.is_tiled = choices[14] >> 4 & 1;
  jpeg.down = choose_axis(choices, jpeg.height), jpeg.across = choose_axis(choices + 5, jpeg.width);
  if (choices[11] >= 192) {  // the box as it is stored
    int rows = jpeg.down.stop - jpeg.down.start;
    jpeg.down = (Axis){jpeg.down.start, jpeg.down.stop, rows, 0, rows};
    int columns = jpeg.across.stop - jpeg.across.start;
    jpeg.across = (Axis){jpeg.across.start, jpeg.across.stop, columns, 0, columns};
  } else if (choices[11] >= 128) {
    for (int n = 0; n < 4; n++) jpeg.window[n] = pixels.window[n] = data[size - 1 - n] / 8.0f;
  }
  render_twice(jpeg, pixels);
  return 0;
}

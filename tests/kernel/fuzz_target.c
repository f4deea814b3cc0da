// libFuzzer's target. An input is CHOICES bytes that make up a request, and then a JPEG, which also serves as pixels.
#include <stdlib.h>

#include "jpeg.h"

enum { CHOICES = 16, MOST_PIXELS = 1 << 22 };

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

int LLVMFuzzerTestOneInput(const uint8_t *choices, size_t size) {
  if (size < CHOICES + 128) return 0;
  const uint8_t *data = choices + CHOICES;
  size -= CHOICES;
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
  render_twice(jpeg, pixels);
  return 0;
}

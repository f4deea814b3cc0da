// The kernel's entry points, its workspace, and the order of its stages.
#include <stdlib.h>
#include <time.h>

#include "jpeg.h"
#include "operations.h"
#include "resize.h"
#include "vector.h"

// A larger buffer is given back when the call ends.
enum { MOST_KEPT_BYTES = 16 << 20 };
// Rows are resized as soon as this many have their colour, while they are still in the cache.
enum { STRIP_ROWS = 8 };

// All that a thread needs in order to render. Nothing in it carries meaning from one image to the next.
typedef struct {
  Machine machine;
  Resize resize;
  ScanBuffers scan;
  Buffer planes, colours, line;
  OperationBuffers operations;
} Workspace;

static void give_back(Workspace *space, size_t most_kept) {
  Resize *resize = &space->resize;
  Buffer *buffers[] = {
      &resize->down_buffer,      &resize->across_buffer, &resize->narrowed_buffer,   &resize->lines_buffer,
      &space->scan.scan,         &space->scan.starts,    &space->scan.runs,          &space->planes,
      &space->colours,           &space->line,           &space->operations.current, &space->operations.spare,
      &space->operations.scratch};
  for (size_t number = 0; number < sizeof buffers / sizeof *buffers; number++) {
    if (buffers[number]->size < most_kept) continue;
    free(buffers[number]->allocation);
    *buffers[number] = (Buffer){0};
  }
}

// How an EXIF orientation is undone: the stored rows and columns are reversed, and then transposed.
typedef struct {
  bool reverses_rows, reverses_columns, transposes;
} Turn;
static const Turn TURNS[8] = {{0, 0, 0}, {0, 1, 0}, {1, 1, 0}, {1, 0, 0}, {0, 0, 1}, {1, 0, 1}, {1, 1, 1}, {0, 1, 1}};

static Box stored_box(Box upright, Turn turn, int height, int width) {
  Box box = turn.transposes ? (Box){upright.left, upright.top, upright.right, upright.bottom} : upright;
  if (turn.reverses_rows) box = (Box){height - box.bottom, box.left, height - box.top, box.right};
  if (turn.reverses_columns) box = (Box){box.top, width - box.right, box.bottom, width - box.left};
  return box;
}

static Pixels turned(Pixels pixels, Turn turn, Box box) {
  if (turn.reverses_rows) pixels.first += (box.bottom - box.top - 1) * pixels.row_stride, pixels.row_stride *= -1;
  if (turn.reverses_columns)
    pixels.first += (box.right - box.left - 1) * pixels.pixel_stride, pixels.pixel_stride *= -1;
  if (turn.transposes)
    return (Pixels){pixels.first, pixels.end, pixels.pixel_stride, pixels.row_stride, pixels.channel_stride};
  return pixels;
}

// The MCUs that hold a box of the shrunk image, and the chroma samples beside it that upsampling reads.
static Box mcus_under(Box box, const Frame *frame, int shrink) {
  int height = 8 * frame->luma_down / shrink, width = 8 * frame->luma_across / shrink;
  int down = shrink == 1 && frame->luma_down == 2, across = shrink == 1 && frame->luma_across == 2;
  return (Box){MAX(box.top - down, 0) / height, MAX(box.left - across, 0) / width,
               MIN(divide_up(box.bottom + down, height), frame->mcu_rows),
               MIN(divide_up(box.right + across, width), frame->mcu_columns)};
}

// When the image is shrunk, chroma is shrunk less, so that all planes get the same size.
static bool lay_out_planes(Planes *planes, const Frame *frame, int shrink, Buffer *buffer) {
  int rows = planes->mcus.bottom - planes->mcus.top, columns = planes->mcus.right - planes->mcus.left;
  planes->block_height[0] = planes->block_width[0] = 8 / shrink;
  planes->block_height[1] = MIN(8, 8 * frame->luma_down / shrink);
  planes->block_width[1] = MIN(8, 8 * frame->luma_across / shrink);
  planes->stride[0] = columns * frame->luma_across * planes->block_width[0];
  planes->stride[1] = columns * planes->block_width[1];
  size_t luma = (size_t)rows * frame->luma_down * planes->block_height[0] * planes->stride[0];
  size_t chroma = planes->count > 1 ? (size_t)rows * planes->block_height[1] * planes->stride[1] : 0;
  if (!(planes->first[0] = reserve(buffer, luma + 2 * chroma))) return false;
  planes->first[1] = planes->first[0] + luma, planes->first[2] = planes->first[1] + chroma;
  return true;
}

// Whether a JPEG's box is wanted just as it is stored.
static bool is_plain_copy(const Request *request) {
  Axis down = request->down, across = request->across;
  bool keeps_rows = down.resized == down.stop - down.start && down.length == down.resized;
  bool keeps_columns = across.resized == across.stop - across.start && across.length == across.resized;
  bool has_window = request->window[2] != 0 || request->window[3] != 0;
  bool is_moved = request->flip || request->orientation != 1 || request->shrink != 1;
  return keeps_rows && keeps_columns && !has_window && !is_moved;
}

static void drop_fourth_bytes(const uint8_t *restrict pixels, ptrdiff_t count, uint8_t *restrict out) {
  ptrdiff_t x = 0;
  // Each part's 16 bytes end in four that the next part overwrites.
  static const uint8_t order[16] = {0, 1, 2, 4, 5, 6, 8, 9, 10, 12, 13, 14};
  for (; x + VECTOR_BYTES / 4 + 2 <= count; x += VECTOR_BYTES / 4)
    store_parts(out + 3 * x, 12, pick8(load(pixels + 4 * x), load_repeated(order)));
  for (; x < count; x++) memcpy(out + 3 * x, pixels + 4 * x, 3);
}

// Writes a box of a colour image as RGB, with no resize.
static bool copy_planes(Workspace *space, const Frame *frame, const Planes *planes, Box box, uint8_t *out) {
  int odd = frame->luma_across == 2 ? box.left % 2 : 0;
  ptrdiff_t width = box.right - box.left;
  ptrdiff_t stride = (4 * (width + odd) + 63) & ~63;
  uint8_t *colours = reserve(&space->colours, STRIP_ROWS * stride), *line = reserve(&space->line, stride);
  if (!colours || !line) return false;
  for (int top = box.top; top < box.bottom; top += STRIP_ROWS) {
    Box strip = {top, box.left - odd, MIN(top + STRIP_ROWS, box.bottom), box.right};
    convert_colour(frame, planes, 1, strip, colours, stride, line);
    for (ptrdiff_t y = 0; y < strip.bottom - top; y++, out += 3 * width)
      drop_fourth_bytes(colours + y * stride + 4 * odd, width, out);
  }
  return true;
}

// Resizes a box of the stored image across.
static bool resize_planes(Workspace *space, const Frame *frame, const Planes *planes, int shrink, Box box, Turn turn) {
  const Resize *resize = &space->resize;
  int rows = resize->down.stop - resize->down.start;
  if (planes->count == 1) {
    int y = box.top - planes->mcus.top * frame->luma_down * planes->block_height[0];
    int x = box.left - planes->mcus.left * frame->luma_across * planes->block_width[0];
    Pixels grey = {planes->first[0] + y * planes->stride[0] + x, planes->first[1], planes->stride[0], 1, 0};
    resize_across(resize, turned(grey, turn, box), 0, rows);
    return true;
  }
  bool in_strips = !turn.reverses_rows && !turn.transposes;
  int strip_rows = in_strips ? STRIP_ROWS : box.bottom - box.top,
      odd = frame->luma_across == 2 && shrink == 1 ? box.left % 2 : 0;
  ptrdiff_t stride = (4 * (box.right - box.left + odd) + 63) & ~63;
  uint8_t *colours = reserve(&space->colours, strip_rows * stride), *line = reserve(&space->line, stride);
  if (!colours || !line) return false;
  Pixels pixels = {colours + 4 * odd, colours + strip_rows * stride + SLACK, stride, 4, 1};
  for (int top = box.top; top < box.bottom; top += strip_rows) {
    Box strip = {top, box.left - odd, MIN(top + strip_rows, box.bottom), box.right};
    convert_colour(frame, planes, shrink, strip, colours, stride, line);
    resize_across(resize, turned(pixels, turn, box), top - box.top, in_strips ? strip.bottom - top : rows);
  }
  return true;
}

static bool render_jpeg(Workspace *space, const Request *request, Box needed) {
  Frame frame;
  if (!read_header(&frame, request->data, (size_t)request->jpeg_bytes) || !build_machine(&space->machine, &frame))
    return false;
  frame.is_tiled = request->is_tiled;
  Turn turn = TURNS[request->orientation - 1];
  int height = turn.transposes ? request->width : request->height, shrink = request->shrink;
  int width = turn.transposes ? request->height : request->width;
  // A tiled JPEG is wider than its image. If the padding is within the last MCU, chroma ends where the image does.
  if (height != frame.height || width > frame.width) return false;
  if (divide_up(width, 8 * frame.luma_across) == frame.mcu_columns) frame.width = width;
  if (frame.luma_across == 2 && frame.width <= 4) return false;  // libjpeg upsamples these in another way

  Box box = stored_box(needed, turn, divide_up(height, shrink), divide_up(width, shrink));
  Planes planes = {.mcus = mcus_under(box, &frame, shrink), .count = MIN(frame.components, request->channels)};
  Scan scan;
  int runs = find_runs(&scan, &frame, &space->machine, planes.mcus, &space->scan);
  if (!runs || !lay_out_planes(&planes, &frame, shrink, &space->planes)) return false;
  if (!decode_runs(scan, &frame, &space->machine, space->scan.runs.memory, runs, &planes)) return false;
  if (planes.count == 3 && is_plain_copy(request)) return copy_planes(space, &frame, &planes, box, request->out);
  if (!resize_planes(space, &frame, &planes, shrink, box, turn)) return false;
  resize_down(&space->resize, request->out, request->channels);
  return true;
}

static void render_pixels(Resize *resize, const Request *request, Box needed) {
  const uint8_t *end = request->data + 1 + MAX(0, (request->height - 1) * request->row_stride) +
                       MAX(0, (request->width - 1) * request->pixel_stride) +
                       MAX(0, (request->channels - 1) * request->channel_stride);
  const uint8_t *first = request->data + needed.top * request->row_stride + needed.left * request->pixel_stride;
  for (int channel = 0; channel < request->channels; channel += GROUP) {
    Pixels pixels = {first + channel * request->channel_stride, end, request->row_stride, request->pixel_stride,
                     request->channel_stride};
    resize->channels = MIN(GROUP, request->channels - channel);
    resize_across(resize, pixels, 0, needed.bottom - needed.top);
    resize_down(resize, request->out + channel, request->channels);
  }
}

static bool is_within(Axis axis, int64_t side) {
  return 0 <= axis.start && axis.start < axis.stop && axis.stop <= MIN(side, 1 << 30) && 0 <= axis.offset &&
         0 < axis.length && axis.length <= MIN((int64_t)axis.resized - axis.offset, 1 << 30);
}

static bool is_sound(const Request *request) {
  int shrink = request->shrink, channels = request->channels;
  if ((shrink != 1 && shrink != 2 && shrink != 4 && shrink != 8) || channels < 1) return false;
  if (request->jpeg_bytes && (request->orientation < 1 || request->orientation > 8 || (channels != 1 && channels != 3)))
    return false;
  int64_t scale = request->jpeg_bytes ? 1 : shrink;
  return is_within(request->down, request->height * scale) && is_within(request->across, request->width * scale);
}

static bool render(Workspace *space, const Request *request) {
  Resize *resize = &space->resize;
  if (!is_sound(request) || !start_resize(resize, request)) return false;
  Box needed = {resize->down.start, resize->across.start, resize->down.stop, resize->across.stop};
  if (request->jpeg_bytes) return render_jpeg(space, request, needed);
  render_pixels(resize, request, needed);
  return true;
}

static double now(void) {
  struct timespec time = {0};
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

void *lit_open_workspace(void) { return calloc(1, sizeof(Workspace)); }

void lit_close_workspace(void *workspace) {
  give_back(workspace, 0);
  free(workspace);
}

void lit_render(void *workspace, Request *requests, int count) {
  for (Request *request = requests; request < requests + count; request++) {
    double began = now();
    request->done = render(workspace, request);
    request->seconds = now() - began;
  }
  give_back(workspace, MOST_KEPT_BYTES);
}

bool lit_apply(void *workspace, const Chain *chain, const char *operations) {
  Workspace *space = workspace;
  bool is_done = apply_operations(&space->operations, chain, operations);
  give_back(space, MOST_KEPT_BYTES);
  return is_done;
}

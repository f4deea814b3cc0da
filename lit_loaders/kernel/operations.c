// Runs a chain of operations on one image, which stays in planes from the first to the last.
#include "operations.h"

static bool is_sound_size(int height, int width) {
  bool sides_fit = MIN(height, width) >= 1 && MAX(height, width) <= MOST_OPERATION_SIDE;
  return sides_fit && (int64_t)height * width <= MOST_OPERATION_PIXELS;
}

// The comparisons are written so that NaN fails them.
static bool is_sound_factor(float factor) { return factor >= -MOST_FACTOR && factor <= MOST_FACTOR; }

static bool is_sound_box_blur(const BoxBlur *blur) {
  for (int axis = 0; axis < 2; axis++)
    if (!(blur->radius[axis] >= 0 && blur->radius[axis] <= MOST_BLUR_RADIUS)) return false;
  return blur->passes >= 1 && blur->passes <= 3;
}

static bool is_sound_gaussian_blur(const GaussianBlur *blur, const Image *image) {
  int sides[2] = {image->width, image->height};
  for (int axis = 0; axis < 2; axis++) {
    int radius = blur->radius[axis];
    if (radius < 0 || radius > MOST_BLUR_RADIUS || radius >= sides[axis]) return false;
    for (int distance = 0; distance <= radius; distance++)
      if (!(blur->weights[axis][distance] >= 0 && blur->weights[axis][distance] <= 1)) return false;
  }
  return true;
}

static bool is_sound(const Operation *operation, const Image *image) {
  switch (operation->kind) {
    case LOOK_UP:
    case TO_GREY:
    case TO_RGB:
    case MIRROR:
    case HUE: return true;
    case BRIGHTNESS:
    case CONTRAST:
    case SATURATION:
    case SHARPNESS: return is_sound_factor(operation->factor);
    case BOX_BLUR: return is_sound_box_blur(&operation->box_blur);
    case GAUSSIAN_BLUR: return is_sound_gaussian_blur(&operation->gaussian_blur, image);
    case WARP: return is_sound_size(operation->warp.height, operation->warp.width);
    default: return false;
  }
}

static bool lay_out(Image *image, int height, int width, int channels, Buffer *buffer) {
  ptrdiff_t plane_bytes = whole_vectors((ptrdiff_t)height * width) + 2 * WIDEST_VECTOR;
  uint8_t *first = reserve(buffer, 3 * plane_bytes);
  if (!first) return false;
  *image = (Image){{first, first + plane_bytes, first + 2 * plane_bytes}, height, width, channels};
  return true;
}

// Makes the spare image the current one.
static void take_spare(Image *image, const Image *spare, OperationBuffers *buffers) {
  Buffer previous = buffers->current;
  buffers->current = buffers->spare;
  buffers->spare = previous;
  *image = *spare;
}

static bool apply(const Operation *operation, Image *image, OperationBuffers *buffers) {
  int height = image->height;
  int width = image->width;
  if (operation->kind == WARP) {
    height = operation->warp.height;
    width = operation->warp.width;
  }
  Image spare;
  if (!lay_out(&spare, height, width, image->channels, &buffers->spare)) return false;

  switch (operation->kind) {
    case LOOK_UP: look_up(image, operation->tables); break;
    case BRIGHTNESS: adjust_brightness(image, operation->factor); break;
    case CONTRAST: adjust_contrast(image, operation->factor, spare.plane[0]); break;
    case SATURATION: adjust_saturation(image, operation->factor, spare.plane[0]); break;
    case SHARPNESS: adjust_sharpness(image, operation->factor, &spare); break;
    case HUE: shift_hue(image, operation->hue_shift); break;
    case BOX_BLUR: return box_blur(image, &operation->box_blur, &buffers->scratch);
    case GAUSSIAN_BLUR:
      if (!gaussian_blur(image, &operation->gaussian_blur, &spare, &buffers->scratch)) return false;
      take_spare(image, &spare, buffers);
      break;
    case TO_GREY:
      write_grey(image, spare.plane[0]);
      spare.channels = 1;
      take_spare(image, &spare, buffers);
      break;
    case TO_RGB:
      for (; image->channels < 3; image->channels++)
        memcpy(image->plane[image->channels], image->plane[0], area_of(image));
      break;
    case MIRROR:
      mirror(image, &spare);
      take_spare(image, &spare, buffers);
      break;
    case WARP:
      if (!warp(image, &operation->warp, &spare, &buffers->scratch)) return false;
      take_spare(image, &spare, buffers);
      break;
  }
  return true;
}

bool apply_operations(OperationBuffers *buffers, const Chain *chain, const char *operations) {
  if (!is_sound_size(chain->height, chain->width) || (chain->channels != 1 && chain->channels != 3)) return false;
  Image image;
  if (!lay_out(&image, chain->height, chain->width, chain->channels, &buffers->current)) return false;
  split_channels(chain->pixels, &image);
  for (int number = 0; number < chain->count; number++) {
    Operation operation;  // the caller's bytes need not be aligned
    memcpy(&operation, operations + number * sizeof operation, sizeof operation);
    if (!is_sound(&operation, &image) || !apply(&operation, &image, buffers)) return false;
  }
  if (area_of(&image) * image.channels != chain->out_bytes) return false;
  merge_channels(&image, chain->out);
  return true;
}

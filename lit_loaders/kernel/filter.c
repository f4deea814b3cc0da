// Computes the weights of an antialiased resize, with Pillow's bilinear and bicubic filters.
//
// It uses IEEE's basic floating-point operations, and the build keeps the compiler from fusing them, so every processor
// gets the same weights.
#include "resize.h"

static double filter_at(double distance, bool bicubic) {
  double x = distance < 0 ? -distance : distance;
  if (!bicubic) return MAX(1 - x, 0);
  if (x < 1) return (1.5 * x - 2.5) * x * x + 1;
  return x < 2 ? ((-0.5 * x + 2.5) * x - 4) * x + 2 : 0;
}

bool build_filter(Filter *filter, const Request *request, bool is_across, Buffer *buffer) {
  Axis axis = is_across ? request->across : request->down;
  int shrink = request->shrink;
  bool bicubic = request->bicubic;
  bool flip = is_across && request->flip;
  double window_start = request->window[is_across];
  double window_stop = request->window[2 + is_across];
  if (window_stop == 0) window_stop = axis.stop - axis.start;
  if (!(0 <= window_start && window_start < window_stop && window_stop <= axis.stop - axis.start)) return false;

  double origin = (axis.start + window_start) / shrink;
  double scale = (window_stop - window_start) / axis.resized / shrink;
  double spread = MAX(scale, 1), inverse_spread = 1 / spread, reach = spread * (bicubic ? 2 : 1);
  int least = axis.start / shrink, most = divide_up(axis.stop, shrink);
  int taps = (int)MIN(2 * reach, most - least);
  taps += taps < 2 * reach && taps < most - least;
  taps += taps % 2;

  size_t outputs = (size_t)divide_up(axis.length, GROUP) * GROUP;
  size_t size = taps * sizeof(double) + outputs * (sizeof *filter->first + taps * sizeof *filter->weights);
  double *sums = reserve(buffer, size);
  if (!sums) return false;
  memset(sums, 0, size);
  *filter = (Filter){.first = (int32_t *)(sums + taps), .length = axis.length, .taps = taps};
  filter->weights = (int16_t *)(filter->first + outputs);

  for (int number = 0; number < axis.length; number++) {
    double centre = origin + (axis.offset + number + 0.5) * scale, sum = 0;
    int start = (int)MAX(centre - reach + 0.5, least), stop = (int)MIN(centre + reach + 0.5, most);
    int count = MIN(stop - start, taps), place = flip ? axis.length - 1 - number : number;
    if (!number) filter->start = start;
    filter->stop = MAX(filter->stop, start + count);
    filter->first[place] = start - filter->start;

    // Rounding the running sum, and not each weight, keeps the total exact however many weights there are.
    for (int tap = 0; tap < count; tap++)
      sums[tap] = sum += filter_at((start + tap + 0.5 - centre) * inverse_spread, bicubic);
    if (sum <= 0) return false;
    double unit = (1 << WEIGHT_BITS) / sum;
    for (int tap = 0, before = 0; tap < count; tap++) {
      int rounded = (int)(sums[tap] * unit + (0.5 + (1 << WEIGHT_BITS))) - (1 << WEIGHT_BITS);
      filter->weights[(size_t)place * taps + tap] = (int16_t)(rounded - before);
      before = rounded;
    }
  }
  return true;
}

#include "picture.h"

#include <stb/stb_image.h>
#include <stb/stb_image_write.h>

enum { MOST_PIXELS = 250000000, MOST_BYTES = 1 << 30 };

/* Steps are in bytes, so that turning or mirroring a picture moves no pixel. */
typedef struct view {
  uint8_t *pixels;
  int rows, columns;
  ptrdiff_t row_step, column_step;
} view;

static view transposed(view of) {
  return (view){of.pixels, of.columns, of.rows, of.column_step, of.row_step};
}

static view upside_down(view of) {
  of.pixels += (of.rows - 1) * of.row_step;
  of.row_step = -of.row_step;
  return of;
}

/* ---- Orientation. Cameras save the sensor's rows, and note in EXIF how they were held. */

typedef struct span {
  const uint8_t *bytes;
  size_t length;
} span;

static span after(span whole, size_t skipped) {
  return skipped < whole.length ? (span){whole.bytes + skipped, whole.length - skipped} : (span){0};
}

static bool starts_with(span data, const char *tag, size_t length) {
  return data.length >= length && memcmp(data.bytes, tag, length) == 0;
}

/* 0 past the end. */
static size_t number_at(span data, size_t place, size_t length, bool is_big_endian) {
  size_t number = 0;
  for (size_t n = 0; n < length && place + length <= data.length; n++) {
    number = number << 8 | data.bytes[place + (is_big_endian ? n : length - 1 - n)];
  }
  return number;
}

/* A JPEG's segment is a marker and a length; a PNG's chunk is a length, a type, data and a sum. */
static span find_exif(span file) {
  if (starts_with(file, "\x89PNG", 4)) {
    for (span at = after(file, 8); at.length; at = after(at, 12 + number_at(at, 0, 4, true))) {
      if (starts_with(after(at, 4), "eXIf", 4)) return after(at, 8);
    }
  } else if (starts_with(file, "\xff\xd8", 2)) {
    for (span at = after(file, 2); starts_with(at, "\xff", 1) && !starts_with(at, "\xff\xda", 2);
         at = after(at, 2 + number_at(at, 2, 2, true))) {
      if (starts_with(after(at, 4), "Exif\0", 6)) return after(at, 10);
    }
  }
  return (span){0};
}

static size_t orientation_in(span exif) {
  enum { ORIENTATION_TAG = 0x112, ENTRY_BYTES = 12 };
  bool is_big = starts_with(exif, "MM", 2);
  span directory = after(exif, number_at(exif, 4, 4, is_big));
  for (size_t n = 0; n < number_at(directory, 0, 2, is_big); n++) {
    span entry = after(directory, 2 + n * ENTRY_BYTES);
    if (number_at(entry, 0, 2, is_big) == ORIENTATION_TAG) return number_at(entry, 8, 2, is_big);
  }
  return 1;
}

static view upright(view picture, size_t orientation) {
  if (orientation < 2 || orientation > 8) return picture;
  if (orientation > 4) picture = transposed(picture);
  size_t kind = (orientation - 1) % 4; /* as it is, mirrored, both, upside down */
  if (kind == 1 || kind == 2) picture = transposed(upside_down(transposed(picture)));
  return kind >= 2 ? upside_down(picture) : picture;
}

/* ---- Resizing, with the filters and the rounding of Pillow, on which networks were trained */

static double filter(double distance, bool is_bilinear) {
  double x = fabs(distance);
  if (is_bilinear) return fmax(1 - x, 0);
  if (x < 1) return (1.5 * x - 2.5) * x * x + 1;
  return x < 2 ? ((-0.5 * x + 2.5) * x - 4) * x + 2 : 0;
}

enum { ONE = 1 << 22 }; /* of weights, in fixed point */

/* Of the pixels from `first` to before `end`, in a new one that has `blur` times their width. */
static void weigh(int32_t *weights, int first, int end, double centre, double blur, framing frame) {
  double total = 0;
  for (int n = first; n < end; n++) total += filter((n + 0.5 - centre) / blur, frame.is_bilinear);
  for (int n = first; n < end; n++) {
    weights[n] =
        (int32_t)lround(filter((n + 0.5 - centre) / blur, frame.is_bilinear) / total * ONE);
  }
}

/* Stretches the rows of `from` to `length` pixels, of which `to` gets the middle ones. */
static void resize_rows(view from, double length, view to, framing frame) {
  double scale = from.columns / length, blur = fmax(scale, 1), margin = (length - to.columns) / 2;
  double start = frame.floors_start ? floor(margin) : nearbyint(margin);
  int32_t *weights = allocate((size_t)from.columns, sizeof *weights);
  for (int column = 0; column < to.columns; column++) {
    double centre = (start + column + 0.5) * scale;
    int first = (int)fmax(centre - 2 * blur, 0);
    int end = (int)fmin(centre + 2 * blur + 1, from.columns);
    weigh(weights, first, end, centre, blur, frame);
    for (int row = 0; row < to.rows; row++) {
      int32_t sums[3] = {ONE / 2, ONE / 2, ONE / 2};
      for (int n = first; n < end; n++) {
        const uint8_t *pixel = from.pixels + row * from.row_step + n * from.column_step;
        for (int colour = 0; colour < 3; colour++) sums[colour] += weights[n] * pixel[colour];
      }
      uint8_t *pixel = to.pixels + row * to.row_step + column * to.column_step;
      for (int colour = 0; colour < 3; colour++) {
        int32_t value = sums[colour] / ONE;
        pixel[colour] = (uint8_t)(value < 0 ? 0 : value > 255 ? 255 : value);
      }
    }
  }
  free(weights);
}

static void fit(view picture, framing frame, uint8_t *square) {
  int side = frame.side;
  double width = side, height = side;
  if (frame.crop > 0) {
    double shorter = fmin(picture.rows, picture.columns), wanted = floor(side / frame.crop);
    width = floor(wanted * picture.columns / shorter);
    height = floor(wanted * picture.rows / shorter);
  }
  view narrow = {allocate((size_t)picture.rows, 3 * (size_t)side), picture.rows, side, 3 * side, 3};
  resize_rows(picture, width, narrow, frame);
  resize_rows(transposed(narrow), height, transposed((view){square, side, side, 3 * side, 3}),
              frame);
  free(narrow.pixels);
}

/* ---- Files */

static void lay_on_white(uint8_t *pixels, size_t count) {
  for (uint8_t *pixel = pixels; pixel < pixels + 4 * count; pixel += 4) {
    for (int colour = 0; colour < 3 && pixel[3] < 255; colour++) {
      pixel[colour] = (uint8_t)(255 - ((255 - pixel[colour]) * pixel[3] + 127) / 255);
    }
  }
}

/* These return NULL, or what is wrong. */
static const char *decode(span file, framing frame, uint8_t *square) {
  int rows = 0, columns = 0, channels = 0;
  bool is_known = stbi_info_from_memory(file.bytes, (int)file.length, &columns, &rows, &channels);
  if (!is_known) return "it is no JPEG, PNG, BMP or GIF, or its header is damaged";
  if (fabs((double)rows * columns) > MOST_PIXELS) return "it has over 250 million pixels";
  uint8_t *pixels =
      stbi_load_from_memory(file.bytes, (int)file.length, &columns, &rows, &channels, 4);
  bool is_sound = pixels && rows && columns;
  if (is_sound) {
    lay_on_white(pixels, (size_t)rows * (size_t)columns);
    view picture = {pixels, rows, columns, 4 * (ptrdiff_t)columns, 4};
    fit(upright(picture, orientation_in(find_exif(file))), frame, square);
  }
  stbi_image_free(pixels);
  return is_sound ? NULL : "it is damaged or cut short";
}

static const char *read_stream(FILE *stream, framing frame, uint8_t *square) {
  uint8_t *bytes = NULL;
  size_t length = 0;
  for (size_t room = 1 << 16; room <= MOST_BYTES && !feof(stream) && !ferror(stream); room *= 4) {
    bytes = reallocate(bytes, room);
    length += fread(bytes + length, 1, room - length, stream);
  }
  const char *fault = ferror(stream) ? strerror(errno)
                      : feof(stream) ? decode((span){bytes, length}, frame, square)
                                     : "it has over 1 GiB";
  free(bytes);
  return fault;
}

bool read_picture(const char *path, framing frame, uint8_t *square) {
  FILE *stream = fopen(path, "rb");
  const char *fault = stream ? read_stream(stream, frame, square) : strerror(errno);
  if (stream) fclose(stream);
  if (fault) fprintf(stderr, "%s: cannot read the picture: %s\n", path, fault);
  return !fault;
}

void require_writable(const char *path) {
  bool is_new = access(path, F_OK) != 0;
  FILE *stream = fopen(path, "ab");
  if (!stream) quit(FAILED, "%s: cannot write it: %s", path, strerror(errno));
  fclose(stream);
  if (is_new) remove(path);
}

static void write_bytes(void *stream, void *bytes, int count) {
  fwrite(bytes, 1, (size_t)count, stream);
}

/* stb's own stbi_write_png does not notice a full disk. */
void write_png(const char *path, const uint8_t *pixels, int rows, int columns, int channels) {
  FILE *stream = fopen(path, "wb");
  if (!stream || !stbi_write_png_to_func(write_bytes, stream, columns, rows, channels, pixels, 0) ||
      ferror(stream) || fclose(stream) != 0) {
    quit(FAILED, "%s: cannot write the picture: %s", path, strerror(errno));
  }
}

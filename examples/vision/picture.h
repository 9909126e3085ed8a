/* Picture files, by way of stb. In memory a picture is bytes: [rows, columns, channels]. */
#ifndef VISION_PICTURE_H
#define VISION_PICTURE_H

#include "settings.h"

/* How a picture of any shape becomes the square that a network takes. */
typedef struct framing {
  int side;
  double crop;       /* the share of the shorter side that is kept; with 0, all is squeezed in */
  bool is_bilinear;  /* else bicubic */
  bool floors_start; /* of the crop, as transformers does; torchvision and timm round it */
} framing;

/* Fills [side, side, 3] with the picture as a viewer shows it: upright, and on white where it is
 * transparent. If it cannot, it says why on stderr and returns false. */
bool read_picture(const char *path, framing frame, uint8_t *square);

/* For before the work, so that a path that cannot be written costs none. It changes no file. */
void require_writable(const char *path);

void write_png(const char *path, const uint8_t *pixels, int rows, int columns, int channels);

#endif

/* Fourier transforms, and the windows and filters that go with them. */
#ifndef TENTER_OPS_SIGNALS_H
#define TENTER_OPS_SIGNALS_H

#include "ops/elementwise.h"

typedef struct fourier_rules {
  int64_t length; /* of the signal, which is cut or filled up with zeros */
  bool is_inverse;
  bool is_one_sided; /* the signal is real, so the spectrum stops at length / 2 */
} fourier_rules;

/* Along an axis of x [.., 1 or 2], whose last axis holds a real and perhaps an imaginary part.
 * A length whose prime factors are small takes n log n steps. */
const node *op_fourier(const node *x, int axis, fourier_rules how);

/* a[0] - a[1] cos(t) + a[2] cos(2t) as f64, where t goes once round in `period` steps. */
const node *op_cosine_window(graph *owner, const expr *length, const expr *period,
                             const double a[3]);

typedef struct mel_bands {
  int64_t count, transform_length;
  double sample_rate, lowest_hertz, highest_hertz;
} mel_bands;

/* f64 [transform_length / 2 + 1, count]: triangles that are evenly spaced in mels. */
const node *op_mel_weights(graph *owner, mel_bands bands);

#endif

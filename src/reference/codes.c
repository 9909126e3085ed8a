/* Packed codes and their products, bit by bit. */
#include "graph/codes.h"
#include "reference/anchors.h"

static scalar element(const array *of, int64_t i, int64_t j, int64_t k) {
  int64_t number = of->first + i * of->strides[0] + j * of->strides[1];
  return scalar_load(of->dtype, of->bytes, of->rank > 2 ? number + k * of->strides[2] : number);
}

typedef struct bit_place {
  int64_t word, shift;
} bit_place;

/* Of one bit of the code at depth k. */
static bit_place locate_bit(coding how, int64_t k, int bit) {
  int64_t half = how.group / 2;
  int64_t place = (k / how.group * half + k % half) * how.bits + bit;
  return (bit_place){place / HALF_WORD_BITS,
                     place % HALF_WORD_BITS + k % how.group / half * HALF_WORD_BITS};
}

void evaluate_pack_codes(const evaluation *step) {
  coding how = step->node->as.coding;
  const array *codes = &step->inputs[0], *packed = &step->result;
  int64_t width = packed->dims[2];
  for (int64_t column = 0; column < packed->dims[0] * width; column++) {
    stop_if_cancelled(step);
    uint32_t *words =
        (uint32_t *)packed->bytes + column / width * packed->strides[0] + column % width;
    for (int64_t k = 0; k < codes->dims[1]; k++) {
      int64_t code = element(codes, smaller(column, codes->dims[0] - 1), k, 0).integer;
      for (int bit = 0; bit < how.bits; bit++) {
        bit_place at = locate_bit(how, k, bit);
        words[at.word * width] |= (uint32_t)(code >> bit & 1) << at.shift;
      }
    }
  }
}

static double decode(const evaluation *step, int64_t k, int64_t column) {
  coding how = step->node->as.coding;
  const array *words = &step->inputs[CODED_WORDS];
  int64_t panel = column / words->dims[2], lane = column % words->dims[2];
  int64_t depth = step->inputs[CODED_PAIRS].dims[1] * how.group;
  int middle = CODED_FACTORS + how.scale_factors;
  double terms[2] = {-how.zero, step->node->input_count > middle};
  for (int bit = 0; bit < how.bits; bit++) {
    bit_place at = locate_bit(how, k, bit);
    terms[0] += (double)((element(words, panel, at.word, lane).integer >> at.shift & 1) << bit);
  }
  for (int i = CODED_FACTORS; i < step->node->input_count; i++) {
    const array *factor = &step->inputs[i];
    scalar value = element(factor, panel, k * factor->dims[1] / depth, lane);
    terms[i >= middle] *= scalar_as_real(factor->dtype, value);
  }
  return terms[0] + terms[1];
}

void evaluate_contract_codes(const evaluation *step) {
  const array *pairs = &step->inputs[CODED_PAIRS];
  int64_t half = pairs->dims[2];
  cursor result = {.over = &step->result};
  for (int64_t n = 0; n < array_count(&step->result); n++) {
    stop_if_cancelled(step);
    int64_t row = n / step->result.dims[1];
    double sum = 0;
    for (int64_t k = 0; k < 2 * half * pairs->dims[1]; k++) {
      int64_t group = k / (2 * half);
      uint32_t pair = (uint32_t)element(pairs, row, group, k % half).integer;
      sum += (int16_t)(pair >> k / half % 2 * HALF_WORD_BITS) *
             element(&step->inputs[CODED_UNITS], row, group, 0).real *
             decode(step, k, n % step->result.dims[1]);
    }
    cursor_write(&result, scalar_of_real(TN_F32, sum));
  }
}
